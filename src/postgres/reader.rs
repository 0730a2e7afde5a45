//! The connections that read chunks, and the transactions that they do it in.

use std::pin::Pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::{try_join, try_join_all, try_join3};
use tokio::sync::mpsc;
use tokio_postgres::CopyOutStream;

use super::blocks::Layout;
use super::chunks::Source;
pub use super::pieces::Round;
use super::pieces::{read_chunks, row_key_of};
use super::{Connection, ConnectionFactory, literal};
use crate::config;
use crate::error::Result;
use crate::model::checkpoint::{Block, Bound, Key};
use crate::snapshot::{Order, Piece, RowKey};

/// After so many pieces it is judged whether another reader would help.
const PIECES_TO_JUDGE: u32 = 6;
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

/// The rows with one [`RowKey`], under a round's snapshot.
pub struct Found<'a> {
    connection: &'a Connection,
    source: &'a Source,
    row_key: &'a RowKey,
    lines: Pin<Box<CopyOutStream>>,
}

impl Found<'_> {
    /// A line of COPY output.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while let Some(line) = self.connection.heard(self.lines.try_next()).await? {
            if row_key_of(self.source, &line)? == *self.row_key {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }
}

pub struct Readers {
    factory: ConnectionFactory,
    connections: Vec<Connection>,
    threads: usize,
    most_threads: usize,
    /// Since `threads` was last judged: the pieces, how long they were waited for, and how long they waited.
    waits: (u32, Duration, Duration),
    lock_timeout: Duration,
    /// The name of a slot's snapshot, as the lead has exported it again. Each connection stays in a transaction under
    /// it, and a savepoint lets go of its locks.
    shared: Option<String>,
}

impl Readers {
    pub fn new(factory: ConnectionFactory, settings: &config::Snapshot) -> Self {
        let &config::Snapshot { threads, most_threads, lock_timeout, .. } = settings;
        Self {
            factory,
            connections: Vec::new(),
            threads,
            most_threads,
            waits: Default::default(),
            lock_timeout,
            shared: None,
        }
    }

    async fn connect(&self) -> Result<Connection> {
        let connection = self.factory.connect().await?;
        connection.run(&format!("SET lock_timeout = {}", self.lock_millis())).await?;
        if let Some(snapshot) = &self.shared {
            connection
                .run(&format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}; SAVEPOINT round", literal(snapshot)))
                .await?;
        }
        Ok(connection)
    }

    async fn grow(&mut self, count: usize) -> Result<()> {
        while self.connections.len() < count.min(self.threads) {
            match self.connect().await {
                Ok(connection) => self.connections.push(connection),
                // too_many_connections
                Err(error) if error.has_sqlstate("53300") && !self.connections.is_empty() => {
                    self.threads = self.connections.len();
                    self.most_threads = self.threads;
                    tracing::warn!("the snapshot goes on with {} readers: {error}", self.threads);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The lead, and the SQL that must precede its work.
    pub async fn enter(&mut self) -> Result<(&Connection, &'static str)> {
        self.grow(1).await?;
        Ok((self.lead(), if self.shared.is_some() { "" } else { BEGIN }))
    }

    fn lock_millis(&self) -> u128 {
        self.lock_timeout.as_millis().clamp(1, i32::MAX as u128)
    }

    /// SQL that locks the table, or fails rather than wait.
    fn lock_at_once(&self, source: &Source) -> String {
        match source.is_granted_whole {
            true => format!("{} NOWAIT", source.lock()),
            false => {
                format!(
                    "SET LOCAL lock_timeout = 1; {}; SET LOCAL lock_timeout = {}",
                    source.lock(),
                    self.lock_millis()
                )
            }
        }
    }

    /// Makes every later round read under a slot's exported snapshot.
    pub async fn share(&mut self, snapshot: &str) -> Result<()> {
        self.connections.clear();
        self.grow(1).await?;
        let import = format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}", literal(snapshot));
        let [own] =
            self.lead().row(&format!("{import}; SELECT pg_catalog.pg_export_snapshot(); SAVEPOINT round")).await?;
        self.shared = Some(own);
        Ok(())
    }

    /// The connection whose snapshot a round reads under. There is one after [`Self::prepare`].
    pub fn lead(&self) -> &Connection {
        &self.connections[0]
    }

    fn end(&self) -> &'static str {
        if self.shared.is_some() { "ROLLBACK TO round" } else { "ROLLBACK" }
    }

    pub async fn release(&self) -> Result<()> {
        match self.connections.first() {
            Some(lead) => lead.run(self.end()).await,
            None => Ok(()),
        }
    }

    /// Ends whatever a failed round left open. Only a shared snapshot is worth the connections.
    pub async fn reset(&mut self) -> Result<()> {
        if self.shared.is_none() {
            self.connections.clear();
        }
        for connection in &self.connections {
            connection.run(self.end()).await?;
        }
        Ok(())
    }

    pub async fn has_rows(&mut self, sources: &[Source]) -> Result<Vec<bool>> {
        let (lead, begin) = self.enter().await?;
        // The others' SQL names everything with its schema.
        let path = if sources.iter().any(|source| source.custom) { &lead.own_search_path } else { "" };
        let sql = format!("SELECT {}", sources.iter().map(Source::has_rows).collect::<Vec<_>>().join(", "));
        let answer = try_join(lead.run(&format!("{begin}; {path}")), lead.text_rows(&sql)).await;
        self.release().await?;
        Ok(answer?.1.concat().iter().map(|text| text.as_deref() == Some("true")).collect())
    }

    /// Finds the round's bounds, and leaves the lead in a transaction that has locked the table but
    /// not yet taken its snapshot. A table rewritten between a snapshot and its lock reads as empty.
    /// Where only a query can lock the table, that is left to [`Self::lock_late`].
    ///
    /// `end` is that of the last round's layout, if it read the same table in block order.
    pub async fn prepare(&mut self, round: &mut Round, end: Option<Block>) -> Result<Vec<Bound>> {
        let is_shared = self.shared.is_some();
        let ((lead, begin), Round { source, chunks, .. }) = (self.enter().await?, &*round);
        let enter = format!("{}; {}", source.lock(), source.settings(lead));
        let first = format!("{begin}; {enter}");
        if let Order::Blocks(leaves) = &chunks.selection.order {
            let ((), layout) = try_join(lead.run(&first), Layout::read(lead, source, leaves, end)).await?;
            let cuts = layout.cuts(&chunks.selection.table, &chunks.from, chunks.count, chunks.rows);
            round.layout = Some(layout);
            return Ok(cuts);
        }
        // Any keys serve as bounds, so the older snapshot that found them does no harm.
        let again = async {
            match () {
                () if is_shared => Ok(()),
                () if !source.is_granted_whole => {
                    lead.run(&format!("ROLLBACK; {BEGIN}; {}", source.settings(lead))).await
                }
                () if source.key.indexed => lead.run(&format!("ROLLBACK; {BEGIN}; {enter}")).await,
                () => Ok(()),
            }
        };
        // Each sends its statement when it is first polled, so the three take one round trip.
        let cuts = source.cuts(lead, &chunks.from, chunks.count, chunks.rows);
        Ok(try_join3(lead.run(&first), cuts, again).await?.1)
    }

    /// Takes the snapshot and then the lock, if [`Self::prepare`] could not lock. Returns whether it did.
    pub async fn lock_late(&self, source: &Source) -> Result<bool> {
        let is_due = self.shared.is_none() && !source.is_granted_whole;
        if is_due {
            self.lead().run(&self.lock_at_once(source)).await?;
        }
        Ok(is_due)
    }

    /// The lead's server process.
    pub fn backend(&self) -> i32 {
        self.lead().backend
    }

    /// Reads single rows before [`Self::read`]. `key` is their chunk key.
    pub async fn find<'a>(&'a self, source: &'a Source, key: Option<&Key>, row_key: &'a RowKey) -> Result<Found<'a>> {
        let connection = self.lead();
        let lines = Box::pin(connection.heard(connection.client.copy_out(&source.copy_of(key))).await?);
        Ok(Found { connection, source, row_key, lines })
    }

    /// Reads the chunks that end at `cuts`, and sends their pieces in order.
    pub async fn read(&mut self, round: &Round, cuts: &[Bound], out: mpsc::Sender<Result<Piece>>) -> Result<()> {
        self.grow(cuts.len()).await?;
        let workers = self.enlist(&round.source, cuts.len()).await?;
        let (senders, mut receivers): (Vec<_>, Vec<_>) = workers.iter().map(|_| mpsc::channel(1)).unzip();
        let chunks: Vec<_> = [&round.chunks.from].into_iter().chain(cuts).zip(cuts).collect();
        let (stride, end, chunks, mut waits) = (workers.len(), self.end(), &chunks, self.waits);
        let work = workers.iter().zip(senders).enumerate().map(|(first, (connection, sender))| async move {
            let own: Vec<_> = chunks.iter().copied().skip(first).step_by(stride).collect();
            read_chunks(connection, round, &own, sender).await?;
            connection.run(end).await
        });
        let merge = async {
            let (mut chunk, mut pieces, mut asked_at) = (0, 0, Instant::now());
            while let Some(piece) = receivers[chunk % stride].recv().await {
                let came_at = Instant::now();
                chunk += usize::from(piece.reached.as_ref() == cuts.get(chunk));
                let _ = out.send(Ok(piece)).await;
                pieces += 1;
                // The first pieces wait for round trips, and find the queue empty.
                if pieces > 2 {
                    waits = (waits.0 + 1, waits.1 + (came_at - asked_at), waits.2 + came_at.elapsed());
                }
                asked_at = Instant::now();
            }
            Ok(())
        };
        try_join(try_join_all(work), merge).await?;
        self.judge_threads(waits, stride);
        Ok(())
    }

    /// Adds a reader if the pieces were taken as fast as they came.
    fn judge_threads(&mut self, waits @ (pieces, for_server, for_engine): (u32, Duration, Duration), used: usize) {
        self.waits = if pieces < PIECES_TO_JUDGE { waits } else { Default::default() };
        if pieces >= PIECES_TO_JUDGE && for_server > for_engine * 8 && used == self.threads && used < self.most_threads
        {
            self.threads += 1;
            tracing::debug!("the snapshot goes on with {} readers", self.threads);
        }
    }

    /// The lead and the others that could join its snapshot.
    async fn enlist(&self, source: &Source, chunks: usize) -> Result<Vec<&Connection>> {
        let mut workers = vec![self.lead()];
        let others = &self.connections[1..self.connections.len().min(chunks)];
        let begin = if self.shared.is_some() || others.is_empty() {
            String::new()
        } else {
            let [snapshot] = self.lead().row("SELECT pg_catalog.pg_export_snapshot()").await?;
            format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}", literal(&snapshot))
        };
        // Waiting would deadlock, unseen by the server, behind DDL that waits for the lead.
        let enter = format!("{begin}; {}; {}", self.lock_at_once(source), source.settings(self.lead()));
        let enter = &enter;
        let join = |other| async move {
            match Connection::run(other, enter).await {
                Err(error) if error.has_sqlstate("55P03") => other.run(self.end()).await.map(|()| None),
                result => result.map(|()| Some(other)),
            }
        };
        workers.extend(try_join_all(others.iter().map(join)).await?.into_iter().flatten());
        Ok(workers)
    }
}

impl Connection {
    /// Whether another session waits for a lock that this process holds on a table.
    pub async fn is_waited_for(&self, backend: i32) -> Result<bool> {
        const SQL: &str = "
            SELECT 'true' FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND $1 = ANY (pg_blocking_pids(pid)) LIMIT 1";
        Ok(!self.json::<bool>(SQL, &[&backend]).await?.is_empty())
    }
}
