//! The SQL that reads a table by ranges of blocks. `snapshot::blocks` has the argument.

use std::collections::BTreeMap;

use super::Connection;
use super::chunks::Source;
use crate::error::Result;
use crate::model::checkpoint::{Block, Bound};
use crate::model::{Oid, Table};
use crate::snapshot::blocks::{Extent, Storage};

/// Where no statistics tell.
const ROWS_IN_A_BLOCK: f64 = 50.0;

/// A table's partitions, as a round finds them under its lock.
pub struct Layout {
    /// As SQL.
    names: BTreeMap<Oid, String>,
    extent: Extent,
    /// The block after the table's last row. It holds for as long as the snapshot.
    pub end: Block,
}

impl Layout {
    pub(super) async fn read(
        connection: &Connection,
        source: &Source,
        leaves: &[Oid],
        end: Option<Block>,
    ) -> Result<Self> {
        const SQL: &str = "
            SELECT json_build_array(leaf::int8, leaf::regclass::text,
                coalesce(pg_relation_size(leaf), 0) / current_setting('block_size')::int8)::text
            FROM unnest($1::oid[]) leaf";
        let found: Vec<(Oid, String, u32)> = connection.json(SQL, &[&leaves]).await?;
        let extent = Extent(found.iter().map(|(leaf, _, blocks)| (*leaf, *blocks)).collect());
        let names = found.into_iter().map(|(leaf, name, _)| (leaf, name)).collect();
        let mut this = Self { names, extent, end: Block::default() };
        this.end = if let Some(end) = end { end } else { this.find_end(connection, source).await? };
        this.extent.0.retain(|leaf, _| *leaf <= this.end.relation);
        this.extent.0.entry(this.end.relation).and_modify(|blocks| *blocks = this.end.number);
        Ok(this)
    }

    /// The last chunk must have a row, for that row is marked as the last.
    async fn find_end(&self, connection: &Connection, source: &Source) -> Result<Block> {
        for (&relation, &blocks) in self.extent.0.iter().rev() {
            let (mut end, mut step) = (blocks, 64_u32);
            while end > 0 {
                let start = end.saturating_sub(step);
                let last = self.select(source, "pg_catalog.max(ctid)::text", relation, start..end);
                let last = connection.text_rows(&last).await?.pop().and_then(|mut row| row.pop()?);
                if let Some(block) =
                    last.and_then(|tid| tid.trim_start_matches('(').split(',').next()?.parse::<u32>().ok())
                {
                    return Ok(Block { relation, number: block + 1 });
                }
                (end, step) = (start, step.saturating_mul(8));
            }
        }
        Ok(Block::default())
    }

    fn select(&self, source: &Source, columns: &str, relation: Oid, blocks: std::ops::Range<u32>) -> String {
        let (name, Source { alias, filter, .. }) = (&self.names[&relation], source);
        format!(
            "SELECT {columns} FROM ONLY {name} AS {alias} WHERE {filter}ctid >= '({},0)' AND ctid < '({},0)'",
            blocks.start, blocks.end
        )
    }

    pub(super) fn cuts(&self, table: &Table, from: &Bound, count: usize, rows: u64) -> Vec<Bound> {
        let blocks: f64 = self.extent.0.values().map(|blocks| f64::from(*blocks)).sum();
        let in_a_block = if table.estimated_rows >= 1.0 { table.estimated_rows / blocks } else { ROWS_IN_A_BLOCK };
        // No block holds more than 291 rows.
        self.extent.cuts(from, count, ((rows as f64 / in_a_block.clamp(1.0, 291.0)) as u32).max(1))
    }

    pub(super) fn copies(&self, source: &Source, from: &Bound, to: &Bound) -> Vec<String> {
        let copy =
            |(relation, blocks)| format!("COPY ({}) TO STDOUT", self.select(source, &source.columns, relation, blocks));
        self.extent.ranges(from, to).map(copy).collect()
    }
}

impl Connection {
    pub async fn storage(&self, table: &Table, leaves: &[Oid]) -> Result<Storage> {
        const SQL: &str = "
            SELECT json_build_object(
                'is_readable', NOT EXISTS (
                    SELECT FROM pg_class c WHERE (oid = ANY ($2) OR oid = $1) AND NOT coalesce(relam IN (0, 2)
                        AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
                        AND NOT row_security_active(oid), false)) AND NOT EXISTS (
                    SELECT FROM pg_foreign_table WHERE $1 IN (SELECT relid FROM pg_partition_ancestors(ftrelid))),
                'correlations', (
                    SELECT coalesce(json_object_agg(attname, correlation), '{}') FROM pg_stats
                    WHERE schemaname = $3::text::name AND tablename = $4::text::name AND correlation BETWEEN -1 AND 1))::text";
        Ok(self
            .json(SQL, &[&table.oid, &leaves, &table.name.schema, &table.name.table])
            .await?
            .pop()
            .unwrap_or_default())
    }
}
