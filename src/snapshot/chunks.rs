//! What a round asks of the readers, and what they send.

use std::sync::Arc;

use super::ChunkKey;
use crate::model::checkpoint::{BlocksRead, Bound};
use crate::model::{Oid, Table};

/// A reader holds at most two pieces: one that waits, and one that it fills.
pub const PIECE_BYTES: usize = 2 << 20;

/// Lines of COPY output, in the order of the selection.
#[derive(Default)]
pub struct Piece {
    pub lines: Vec<u8>,
    /// Set if these are the last rows through that bound.
    pub reached: Option<Bound>,
}

/// The text of a row's [`Selection::row_key`].
pub type RowKey = Vec<Option<String>>;

/// What a user has written.
#[derive(Clone, Default)]
pub struct CustomSql {
    /// It replaces the table.
    pub query: Option<String>,
    pub condition: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Without the rows that a read in block order has published, if there was one.
    Key(Option<BlocksRead>),
    /// These partitions, or the table itself. Bounds are those of [`Block`](crate::model::checkpoint::Block).
    Blocks(Vec<Oid>),
}

/// How one table is read.
pub struct Selection {
    pub table: Table,
    pub key: ChunkKey,
    pub order: Order,
    /// For each column, whether it is read. The others come as NULL.
    pub columns: Vec<bool>,
    /// The columns by which a change names its row: the chunk key, and as much of the message key as an old row holds.
    pub row_key: Vec<usize>,
    pub sql: CustomSql,
}

impl Selection {
    pub fn new(
        table: &Table,
        key: ChunkKey,
        message_key: &[usize],
        is_needed: impl Fn(usize) -> bool,
        sql: CustomSql,
        query_columns: &[String],
    ) -> Self {
        let is_offered = |name: &String| sql.query.is_none() || query_columns.contains(name);
        let key = if key.columns.iter().all(|column| is_offered(&column.name)) { key } else { ChunkKey::default() };
        let in_key = key.locate(table).unwrap_or_default();
        let is_read = |at: usize| (is_needed(at) || in_key.contains(&at)) && is_offered(&table.columns[at].name);
        let held = message_key.iter().filter(|&&at| table.columns[at].in_identity && !in_key.contains(&at));
        Self {
            columns: (0..table.columns.len()).map(is_read).collect(),
            row_key: in_key.iter().chain(held).copied().collect(),
            table: table.clone(),
            order: Order::Key(None),
            key,
            sql,
        }
    }

    /// In no order.
    pub fn unordered(table: &Table, is_needed: impl Fn(usize) -> bool, sql: CustomSql) -> Self {
        Self::new(table, ChunkKey::default(), &[], is_needed, sql, &[])
    }
}

/// Up to `count` chunks of about `rows` rows, above `from`.
#[derive(Clone)]
pub struct Chunks {
    pub selection: Arc<Selection>,
    pub from: Bound,
    pub count: usize,
    pub rows: u64,
}
