//! From a round's COPY statements to pieces.

use std::collections::BTreeSet;
use std::pin::pin;

use futures_util::future::try_join_all;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_postgres::CopyOutStream;

use super::Connection;
use super::blocks::Layout;
use super::chunks::Source;
use crate::error::Result;
use crate::model::checkpoint::{Bound, Key};
use crate::snapshot::{Chunks, PIECE_BYTES, Piece, RowKey};
use crate::wire::copy;

/// A cursor is stored in every offset, so an unindexed scan does not stop at a longer key.
const MAX_KEY_BYTES: usize = 16 << 10;
const CHUNKS_AHEAD: usize = 128;

/// Some chunks of one table, to be read under one snapshot.
pub struct Round {
    pub source: Source,
    pub chunks: Chunks,
    /// In block order, once the round is prepared.
    pub layout: Option<Layout>,
    /// Rows that are left out, because they have been published on their own.
    pub published: BTreeSet<RowKey>,
}

impl Round {
    fn copies(&self, from: &Bound, to: &Bound) -> Vec<String> {
        match &self.layout {
            Some(layout) => layout.copies(&self.source, from, to),
            None => self.source.copies(from, to),
        }
    }
}

pub(super) fn row_key_of(source: &Source, line: &[u8]) -> Result<RowKey> {
    let columns = copy::parse_line(line)?;
    Ok(source.row_key.iter().map(|i| columns.get(*i).cloned().flatten()).collect())
}

/// A line's key, and what tells that key from its neighbours'.
fn key_of(source: &Source, line: &[u8]) -> Result<(Option<Key>, Option<String>)> {
    let mut columns = copy::parse_line(line)?;
    let key = source.key_positions.iter().map(|&i| columns.get(i).cloned().flatten()).collect();
    Ok((key, columns.pop().flatten().filter(|_| !source.key.is_local())))
}

/// Reads these chunks, each from one bound to another. Their statements are sent ahead, so that none waits for a round trip.
pub(super) async fn read_chunks(
    connection: &Connection,
    round: &Round,
    chunks: &[(&Bound, &Bound)],
    out: mpsc::Sender<Piece>,
) -> Result<()> {
    let client = &connection.client;
    for chunks in chunks.chunks(CHUNKS_AHEAD) {
        let copies: Vec<_> = chunks.iter().map(|(from, to)| round.copies(from, to)).collect();
        let statements = connection.heard(try_join_all(copies.iter().flatten().map(|sql| client.prepare(sql)))).await?;
        let mut streams: FuturesOrdered<_> = statements.iter().map(|statement| client.copy_out(statement)).collect();
        for ((_, to), copies) in chunks.iter().zip(&copies) {
            read_chunk(connection, round, (&mut streams).take(copies.len()), to, &out).await?;
        }
    }
    Ok(())
}

async fn read_chunk(
    connection: &Connection,
    round: &Round,
    mut streams: impl Stream<Item = Result<CopyOutStream, tokio_postgres::Error>> + Unpin,
    to: &Bound,
    out: &mpsc::Sender<Piece>,
) -> Result<()> {
    let source = &round.source;
    // One sorted scan has no bounds but those found in its rows.
    let finds_bounds = !source.key.indexed && !source.key.columns.is_empty() && !source.is_by_blocks;
    let is_unordered = source.key.columns.is_empty() && !source.is_by_blocks;
    let (mut lines, mut last_line, mut rows) = (Vec::new(), 0, 0);
    while let Some(stream) = connection.heard(streams.try_next()).await? {
        let mut stream = pin!(stream);
        while let Some(line) = match stream.try_next().now_or_never() {
            Some(ready) => ready?,
            None => connection.heard(stream.try_next()).await?,
        } {
            if !round.published.is_empty() && round.published.contains(&row_key_of(source, &line)?) {
                continue;
            }
            // A piece goes out only once another row follows, so that a table's last piece has rows.
            let is_full = lines.len() >= PIECE_BYTES;
            let mut reached = None;
            if finds_bounds && (is_full || rows >= round.chunks.rows) {
                let (last, next) = (key_of(source, &lines[last_line..])?, key_of(source, &line)?);
                let differs = if source.key.is_local() { last.0 != next.0 } else { last.1 != next.1 };
                reached = last
                    .0
                    .filter(|key| differs && key.iter().map(String::len).sum::<usize>() <= MAX_KEY_BYTES)
                    .map(Bound::Through);
            }
            if is_full || reached.is_some() || is_unordered && rows >= round.chunks.rows {
                // After a full piece that ends no key, the next change of key is due at once.
                rows = if reached.is_none() && finds_bounds { round.chunks.rows } else { 0 };
                let next = Vec::with_capacity((lines.len() * 9 / 8).min(PIECE_BYTES * 9 / 8));
                let _ = out.send(Piece { lines: std::mem::replace(&mut lines, next), reached }).await;
            }
            last_line = lines.len();
            lines.extend_from_slice(&line);
            rows += 1;
        }
    }
    let _ = out.send(Piece { lines, reached: Some(to.clone()) }).await;
    Ok(())
}
