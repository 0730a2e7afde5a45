//! A streaming replication connection. A task of its own reads ahead by a bounded amount, and keeps
//! reporting to the server however long the reader of the stream takes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use postgres_protocol::message::backend::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::Task;
use super::replication::{Replication, broken};
use super::report::Report;
use crate::error::{Error, Result, transient};
use crate::metrics::Metrics;
use crate::model::Lsn;
use crate::wire::stream::{self, Frame};

const BLOCK_BYTES: usize = 256 << 10;
/// Blocks read ahead. One that holds a larger message waits until all others are taken.
const BLOCKS: usize = 8;
/// Each confirmation may make the server write the slot to disk.
const CONFIRM_PAUSE: Duration = Duration::from_millis(100);
/// A WAL sender that works for this long without a word shows in health.
const LONG_WORK: Duration = Duration::from_secs(300);

pub struct Stream {
    blocks: mpsc::Receiver<Bytes>,
    close: oneshot::Sender<()>,
    pump: Task<Result<()>>,
}

impl Stream {
    /// The slot is confirmed up to the value in `committed`, and never beyond.
    pub fn new(
        connection: Replication,
        committed: watch::Receiver<Lsn>,
        status_interval: Duration,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (sender, blocks) = mpsc::channel(BLOCKS);
        let (close, closing) = oneshot::channel();
        let interval = status_interval.min(connection.silence / 6).max(CONFIRM_PAUSE);
        let pump = Pump {
            connection,
            committed,
            interval,
            confirmed: Lsn(0),
            reported_at: Instant::now(),
            asked: true,
            metrics,
        };
        Self { blocks, close, pump: Task::spawn(tracing::Instrument::in_current_span(pump.run(sender, closing))) }
    }

    /// One or more whole CopyData frames. Cancel safe; not to be called again after an error.
    pub async fn next(&mut self) -> Result<Bytes> {
        match self.blocks.recv().await {
            Some(block) => Ok(block),
            None => Err(self.pump.join().await?.err().unwrap_or_else(ended)),
        }
    }

    /// Confirms the last committed position, and waits briefly for the server to take it.
    pub async fn close(mut self) {
        if self.close.send(()).is_ok() {
            let _ = tokio::time::timeout(Duration::from_secs(2), self.pump.join()).await;
        }
    }
}

fn ended() -> Error {
    transient!("PostgreSQL ended the replication stream")
}

/// The next session finds the gap, and decides what to do about it.
fn unpublished(report: &Report) -> Error {
    transient!(
        "the stream has come to changes from a time when the publication did not exist ({}); unless the next start gets past them, run `pgwake reattach`",
        report.error()
    )
}

struct Pump {
    connection: Replication,
    committed: watch::Receiver<Lsn>,
    interval: Duration,
    confirmed: Lsn,
    reported_at: Instant,
    /// The server wants a report.
    asked: bool,
    metrics: Arc<Metrics>,
}

impl Pump {
    async fn run(mut self, blocks: mpsc::Sender<Bytes>, mut closing: oneshot::Receiver<()>) -> Result<()> {
        let silence = self.connection.silence;
        self.metrics.lock().is_connected = Some(true);
        let mut heard_at = Instant::now();
        // A sender says nothing while it replays a table's rewrite, so another connection asks what it is doing.
        let (mut question, mut seen_working_at) = (None::<Task<bool>>, heard_at);
        let mut ready = self.split()?;
        let mut sink_lives = true;
        loop {
            let news = self.asked || *self.committed.borrow_and_update() != self.confirmed;
            let report_at = self.reported_at + if news { CONFIRM_PAUSE } else { self.interval };
            let room = ready.as_ref().map_or(1, |block: &Bytes| (block.len() / BLOCK_BYTES).clamp(1, BLOCKS));
            tokio::select! {
                biased;
                _ = &mut closing => return self.finish().await,
                () = sleep_until(report_at) => {
                    let unheard = if ready.is_none() { heard_at.max(seen_working_at).elapsed() } else { Duration::ZERO };
                    self.metrics.lock().is_connected = Some(unheard < silence * 2 / 3);
                    if unheard < silence / 3 {
                        question = None;
                    } else if question.is_none() {
                        question = Some(Task::spawn(self.connection.factory.is_working(self.connection.backend)));
                    }
                    if ready.is_none() && heard_at.elapsed() > LONG_WORK.max(silence) {
                        self.note_long_work(heard_at.elapsed());
                    }
                    self.report(heard_at.elapsed() >= self.interval).await?;
                }
                Some(is_working) = async { Some(question.as_mut()?.join().await) } => {
                    question = None;
                    if is_working? {
                        seen_working_at = Instant::now();
                    } else if ready.is_none() && heard_at.max(seen_working_at).elapsed() > silence {
                        return Err(self.connection.silent());
                    }
                }
                changed = self.committed.changed(), if !news && sink_lives => sink_lives = changed.is_ok(),
                permits = blocks.reserve_many(room), if ready.is_some() => {
                    let (Some(permit), Some(block)) = (permits.ok().and_then(|mut permits| permits.next()), ready.take()) else { return Ok(()) };
                    permit.send(block);
                    heard_at = Instant::now();
                    ready = self.split()?;
                }
                read = self.connection.pace.read(self.connection.socket.read_buf(&mut self.connection.input)), if ready.is_none() => {
                    if read.map_err(broken)? == 0 {
                        return Err(ended());
                    }
                    heard_at = Instant::now();
                    ready = self.split()?;
                }
            }
        }
    }

    fn note_long_work(&self, time: Duration) {
        self.metrics.note_stall(format!(
            "the WAL sender, the server process {}, has been at work for {} seconds without sending anything; see pg_stat_activity",
            self.connection.backend,
            time.as_secs()
        ));
    }

    /// Takes the whole frames at the front of the input. If there are none, makes room to read more.
    fn split(&mut self) -> Result<Option<Bytes>> {
        let input = &mut self.connection.input;
        let mut end = 0;
        loop {
            match stream::header(&input[end..])? {
                Some((b'd', length)) if end + length <= input.len() => {
                    if input.get(end + 5) == Some(&b'k') {
                        self.asked |=
                            matches!(stream::frame(&input[end..])?.0, Frame::Keepalive { wants_reply: true, .. });
                    }
                    end += length;
                }
                _ if end > 0 => return Ok(Some(input.split_to(end).freeze())),
                Some((_, length)) if length <= input.len() => match Message::parse(input).map_err(broken)? {
                    Some(Message::ErrorResponse(body)) => {
                        let report = Report::of(body.fields());
                        return Err(if report.lacks_publication() { unpublished(&report) } else { report.error() });
                    }
                    Some(Message::NoticeResponse(body)) => match Report::of(body.fields()) {
                        report if report.lacks_publication() => return Err(unpublished(&report)),
                        report => report.log(),
                    },
                    Some(Message::ParameterStatus(_)) => {}
                    _ => return Err(ended()),
                },
                incomplete => {
                    let missing = incomplete.map_or(0, |(_, length)| length - input.len());
                    if input.capacity() - input.len() < missing.max(BLOCK_BYTES / 4) {
                        input.reserve(missing.max(BLOCK_BYTES));
                    }
                    return Ok(None);
                }
            }
        }
    }

    async fn report(&mut self, wants_reply: bool) -> Result<()> {
        self.confirmed = *self.committed.borrow();
        (self.reported_at, self.asked) = (Instant::now(), false);
        let status = stream::status(self.confirmed, crate::clock::micros(), wants_reply);
        self.connection.socket.write_all(&status).await.map_err(broken)
    }

    /// Closing a socket with unread data resets it, which could discard the last report.
    async fn finish(mut self) -> Result<()> {
        self.report(false).await?;
        self.connection.socket.write_all(b"X\0\0\0\x04").await.map_err(broken)?;
        tokio::io::copy(&mut self.connection.socket, &mut tokio::io::sink()).await.map(drop).map_err(broken)
    }
}
