//! The connections that read chunks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::Rng;
use rand::rngs::StdRng;

use super::catalog::fingerprint;
use super::database::{Database, SlotSnapshot};
use super::world::{Tuple, Values, World};
use crate::engine::action::{ReaderRequest, RoundSnapshot, WholeTable};
use crate::engine::duty::Duty;
use crate::engine::reply::Answer;
use crate::error::{Cause, Error, Kind, Result};
use crate::model::ReadSnapshot;
use crate::model::checkpoint::Bound;
use crate::snapshot::blocks::Extent;
use crate::snapshot::{Chunks, Order, Piece, RowKey};

/// A row after its key or, in block order, after the number of the next block.
type Placed = (Option<i64>, Values);

struct Round {
    chunks: Chunks,
    cuts: Vec<Bound>,
    /// Above the cursor and in order, once it has its snapshot.
    rows: Vec<Placed>,
}

#[derive(Default)]
pub struct Readers {
    pub requests: VecDeque<ReaderRequest>,
    pub pieces: VecDeque<Result<Piece>>,
    /// The snapshot of the connector's own slot, while it can be imported.
    pub export: Option<SlotSnapshot>,
    shared: Option<SlotSnapshot>,
    round: Option<Round>,
}

fn refusal(kind: Kind, sqlstate: &[u8; 5]) -> Error {
    Error::new(kind, "the statement has failed").caused_by(Cause::Sqlstate(*sqlstate))
}

fn through(id: i64) -> Bound {
    Bound::Through(vec![id.to_string()])
}

fn limit(bound: &Bound) -> Option<i64> {
    match bound {
        Bound::Start => Some(i64::MIN),
        Bound::Through(key) => key.last()?.parse().ok(),
        Bound::End => Some(i64::MAX),
    }
}

fn rows_above(world: &World, Chunks { selection, from, .. }: &Chunks) -> Vec<Placed> {
    let Some(relation) = world.relations.get(&selection.table.oid) else { return Vec::new() };
    let place = |tuple: &Tuple| match &selection.order {
        Order::Blocks(_) => Some(i64::from(tuple.block) + 1),
        Order::Key(Some(read)) if tuple.block < read.before.number && u64::from(tuple.xmin) < read.xmin.0 => None,
        Order::Key(_) => tuple.values[0],
    };
    let rows = relation.rows.values().map(|tuple| (place(tuple), relation.shown(&tuple.values)));
    let mut rows: Vec<_> = rows.filter(|(place, _)| *place > limit(from)).collect();
    rows.sort();
    rows
}

fn line(row: &Values) -> Vec<u8> {
    let columns: Vec<_> = row.iter().map(|value| value.map_or("\\N".into(), |value| value.to_string())).collect();
    (columns.join("\t") + "\n").into_bytes()
}

fn row_key(chunks: &Chunks, row: &Values) -> RowKey {
    chunks.selection.row_key.iter().map(|&at| row[at].map(|value| value.to_string())).collect()
}

impl Readers {
    /// A request is taken only when the last one's pieces have been.
    pub fn has_work(&self) -> bool {
        !self.requests.is_empty() && self.pieces.len() <= 1
    }

    pub fn step(&mut self, rng: &mut StdRng, database: &mut Database, may_fail: bool) -> Option<Answer> {
        match self.requests.pop_front()? {
            ReaderRequest::ImportSnapshot(reply) => {
                let export = self.export.take().unwrap_or_else(|| database.create_slot());
                return Some(reply.with(Ok(self.shared.insert(export).lsn)));
            }
            ReaderRequest::HasRows(tables, reply) => {
                let world = self.shared.as_ref().map_or(&database.visible, |slot| &slot.world);
                let has_rows = |oid| world.relations.get(oid).is_some_and(|relation| !relation.rows.is_empty());
                return Some(reply.with(Ok(tables.iter().map(|(oid, _)| has_rows(oid)).collect())));
            }
            ReaderRequest::ReadAhead(selections, reply) => {
                let mut tables = BTreeMap::new();
                for selection in selections.into_iter().filter(|_| rng.random_ratio(3, 4)) {
                    let oid = selection.table.oid;
                    if self.prepare(database, Chunks { selection, from: Bound::Start, count: 1, rows: 1 }).is_ok() {
                        let opened = self.take_snapshot(database);
                        let rows = self.round.take().map(|round| round.rows).unwrap_or_default();
                        tables.insert(
                            oid,
                            WholeTable { opened, lines: rows.iter().flat_map(|(_, row)| line(row)).collect() },
                        );
                    }
                }
                database.read_lock = None;
                return Some(reply.with(Ok(tables)));
            }
            ReaderRequest::Prepare(chunks, reply) => return Some(reply.with(self.prepare(database, chunks))),
            ReaderRequest::TakeSnapshot(reply) => return Some(reply.with(Ok(self.take_snapshot(database)))),
            ReaderRequest::Find(_, wanted) => {
                let Round { chunks, rows, .. } = self.round.as_ref().expect("a round is open");
                let found = rows.iter().map(|(_, row)| row).filter(|row| row_key(chunks, row) == wanted);
                self.pieces.extend(found.map(|row| Ok(Piece { lines: line(row), reached: None })));
                self.pieces.push_back(Ok(Piece::default()));
            }
            ReaderRequest::Read(published) => {
                self.read(rng, &published);
                if may_fail && rng.random_ratio(1, 30) {
                    self.pieces.truncate(rng.random_range(0..self.pieces.len()));
                    self.pieces.push_back(Err(refusal(Kind::Transient, b"40P01")));
                }
                database.read_lock = None;
            }
            ReaderRequest::Release | ReaderRequest::Reset => database.read_lock = None,
        }
        None
    }

    fn prepare(&mut self, database: &mut Database, chunks: Chunks) -> Result<Vec<Bound>> {
        let table = &chunks.selection.table;
        if database.is_locked_exclusively(table.oid) {
            return Err(refusal(Kind::Transient, b"55P03"));
        } else if database.visible.relations.get(&table.oid).is_none_or(|it| it.name != table.name.table) {
            return Err(refusal(Kind::Fatal, b"42P01"));
        }
        database.read_lock = Some((table.oid, false));
        let rows = rows_above(self.shared.as_ref().map_or(&database.visible, |slot| &slot.world), &chunks);
        let (mut rest, mut cuts) = (&rows[..], Vec::new());
        if let Order::Blocks(_) = chunks.selection.order {
            let blocks = rows.last().and_then(|(place, _)| *place).unwrap_or(0) as u32;
            cuts = Extent([(table.oid, blocks)].into()).cuts(&chunks.from, chunks.count, chunks.rows as u32);
        }
        while cuts.len() < chunks.count && cuts.last() != Some(&Bound::End) {
            let last =
                rest.get(chunks.rows as usize - 1).filter(|_| chunks.selection.key.indexed).and_then(|row| row.0);
            rest = &rest[rest.partition_point(|row| row.0 <= last)..];
            cuts.push(last.filter(|_| !rest.is_empty()).map_or(Bound::End, through));
        }
        self.round = Some(Round { chunks, cuts: cuts.clone(), rows: Vec::new() });
        Ok(cuts)
    }

    fn take_snapshot(&mut self, database: &mut Database) -> RoundSnapshot {
        let round = self.round.as_mut().expect("a round is prepared");
        let oid = round.chunks.selection.table.oid;
        let (snapshot, high_watermark) = match &self.shared {
            Some(slot) => (ReadSnapshot::Slot(slot.lsn), slot.lsn),
            None if Duty::FlushHighWatermark.is_done() => (ReadSnapshot::Mvcc(database.snapshot()), database.flush()),
            None => (ReadSnapshot::Mvcc(database.snapshot()), database.end),
        };
        let world = self.shared.as_ref().map_or(&database.visible, |slot| &slot.world);
        round.rows = rows_above(world, &round.chunks);
        let now = fingerprint(&database.visible, oid);
        let is_outdated = !fingerprint(world, oid).zip(now.as_ref()).is_some_and(|(seen, now)| seen.reads_like(now));
        let is_outdated = is_outdated && Duty::NoticeOutdatedSnapshot.is_done();
        let xmin = self.shared.as_ref().map_or_else(|| database.snapshot().xmin(), |slot| slot.xmin);
        RoundSnapshot { snapshot, xmin, high_watermark, fingerprint: now, is_outdated, backend: 1 }
    }

    /// Pieces end anywhere, as full ones do.
    fn read(&mut self, rng: &mut StdRng, published: &BTreeSet<RowKey>) {
        let Round { chunks, cuts, mut rows } = self.round.take().expect("a round is open");
        rows.retain(|(_, row)| !(published.contains(&row_key(&chunks, row)) && Duty::LeaveOutPublishedRows.is_done()));
        let mut rows = rows.into_iter().peekable();
        for cut in cuts {
            let (mut lines, mut last) = (Vec::new(), None);
            while let Some((place, row)) = rows.next_if(|row| row.0 <= limit(&cut)) {
                if last.is_some() && rng.random_ratio(1, 3) {
                    let reached = last.filter(|_| !chunks.selection.key.indexed && last != place).map(through);
                    self.pieces.push_back(Ok(Piece { lines: std::mem::take(&mut lines), reached }));
                }
                lines.extend(line(&row));
                last = place;
            }
            self.pieces.push_back(Ok(Piece { lines, reached: Some(cut) }));
        }
    }
}
