//! Reading a table as it lies on disk, where its key would lead to each block many times.
//!
//! **The argument.** It is done only under a slot's snapshot, while the stream waits, so no change needs a cursor to be
//! classified by. If that snapshot is lost, the table is read again by its key, as upserts and with no change dropped.
//! That read leaves out the rows that lie in the blocks already published and are older than the lost snapshot. A row
//! that has not been written stays where it is, so those are in the topic, and no other row is left out. Upserts need a
//! unique key, so other tables keep key order.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;

use super::ChunkKey;
use crate::config::ReadOrder;
use crate::model::checkpoint::{Block, Bound};
use crate::model::{Oid, Table};

/// A smaller table fits the buffers of any server.
const LEAST_BYTES: f64 = (8 << 20) as f64;
/// At this correlation of key and place, about one row in fifty is out of place, which doubles the blocks that are read.
const LEAST_CORRELATION: f32 = 0.98;
/// A read in key order merges all partitions for each chunk.
const MANY_PARTITIONS: usize = 16;

/// What the choice of an order needs beyond a table's description.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Storage {
    /// The role may read each of its partitions, and none is a foreign table or has row security.
    pub is_readable: bool,
    /// By column, the correlation of its order with the order on disk.
    pub correlations: BTreeMap<String, f32>,
}

/// Whether the order might be other than the key's, so that [`Storage`] is worth reading.
pub fn may_prefer_blocks(order: ReadOrder, table: &Table) -> bool {
    let is_large = table.estimated_bytes.max(table.estimated_rows * 100.0) >= LEAST_BYTES;
    order == ReadOrder::Block || order == ReadOrder::Auto && (is_large || table.leaves.len() >= MANY_PARTITIONS)
}

pub fn prefers_blocks(order: ReadOrder, table: &Table, key: &ChunkKey, storage: &Storage) -> bool {
    let is_scattered = key.columns.first().is_none_or(|first| match storage.correlations.get(&first.name) {
        Some(correlation) => correlation.abs() < LEAST_CORRELATION,
        None => !first.tends_to_grow(),
    });
    let is_costly = is_scattered || !key.indexed || table.leaves.len() >= MANY_PARTITIONS;
    storage.is_readable && may_prefer_blocks(order, table) && (order == ReadOrder::Block || is_costly)
}

/// The number of blocks of each partition, as far as the table's last row.
#[derive(Default)]
pub struct Extent(pub BTreeMap<Oid, u32>);

impl Extent {
    /// The blocks between two bounds, by partition.
    pub fn ranges(&self, from: &Bound, to: &Bound) -> impl Iterator<Item = (Oid, Range<u32>)> {
        let (from, to) = (Block::of(from), Block::of(to));
        let range = move |(&relation, &blocks): (&Oid, &u32)| {
            let start = if relation == from.relation { from.number } else { 0 };
            (relation, start..if relation == to.relation { to.number.min(blocks) } else { blocks })
        };
        let within = self.0.range(from.relation..).take_while(move |(relation, _)| **relation <= to.relation);
        within.map(range).filter(|(_, range)| !range.is_empty())
    }

    /// The upper bounds of up to `count` chunks of `size` blocks. One other than the end has blocks beyond it.
    pub fn cuts(&self, from: &Bound, count: usize, size: u32) -> Vec<Bound> {
        let (mut cuts, mut room) = (Vec::new(), size);
        for (relation, Range { mut start, end }) in self.ranges(from, &Bound::End) {
            while end - start > room && cuts.len() < count {
                start += std::mem::replace(&mut room, size);
                cuts.push(Block { relation, number: start }.bound());
            }
            room = room.saturating_sub(end - start);
        }
        cuts.extend((cuts.len() < count).then_some(Bound::End));
        cuts
    }
}

#[test]
fn chunks_cover_each_block_once_and_the_last_is_not_empty() {
    let extent = Extent([(3, 4), (5, 0), (6, 7), (9, 1)].into());
    let all: Vec<_> = extent.0.iter().flat_map(|(oid, blocks)| (0..*blocks).map(move |block| (*oid, block))).collect();
    for (count, size) in [(1, 1), (2, 2), (3, 4), (9, 5), (1, 12), (2, 99)] {
        let (mut from, mut read) = (Bound::Start, Vec::new());
        while from != Bound::End {
            for to in extent.cuts(&from, count, size) {
                let chunk = extent.ranges(&from, &to).flat_map(|(oid, range)| range.map(move |block| (oid, block)));
                let chunk: Vec<_> = chunk.collect();
                assert!((1..=size as usize).contains(&chunk.len()));
                read.extend(chunk);
                from = to;
            }
        }
        assert_eq!(read, all);
    }
}
