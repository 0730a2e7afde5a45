//! One round: some chunks of one table, read under one snapshot. `snapshot::filter` has the argument.

use std::time::{Duration, Instant};

use super::ahead;
use super::pace::Pace;
use super::setbacks::wait_for_writers;
use super::target::{Target, Writing};
use crate::engine::action::{Query, ReaderRequest, RoundSnapshot, WholeTable};
use crate::engine::context::Context;
use crate::engine::duty::Duty;
use crate::engine::reply::Awaited;
use crate::engine::requests;
use crate::engine::snapshots::{ReadAhead, Stage};
use crate::error::{Error, Result};
use crate::model::captured::Divergence;
use crate::model::checkpoint::Bound;
use crate::model::{Lsn, MvccSnapshot, Oid, ReadSnapshot};
use crate::snapshot::{Chunks, Piece, RowKey};

/// How often a round that may last long looks for DDL that waits behind its lock.
const LOCK_CHECK: Duration = Duration::from_millis(500);
/// A shorter chunk shares its batch with what follows.
const ROWS_WORTH_A_BATCH: u64 = 100;

enum Phase {
    /// The table has been read ahead.
    Held(Option<Box<WholeTable>>),
    Preparing(Awaited<Vec<Bound>>),
    /// The table's changes wait until the commits that the stream has brought are visible.
    Pausing {
        since: Instant,
        look_at: Instant,
        look: Option<Awaited<MvccSnapshot>>,
    },
    Opening(Awaited<RoundSnapshot>),
    /// The rows of a second snapshot wait until the stream has brought the changes that they include.
    CatchingUp,
    /// But this row is published now, because a change waits for it. With whether it has been found.
    Finding(RowKey, bool),
    Reading,
}

/// How a round ends.
pub enum End {
    /// The readers are ready for another.
    Done,
    /// The table is no longer as the target describes it.
    Stale,
    /// The readers must be closed.
    Interrupted,
    Failed(Error),
}

/// The server process that holds a second snapshot's lock, and what is known of sessions that wait for it.
struct Lock {
    backend: i32,
    checked_at: Instant,
    is_waited_for: Option<Awaited<bool>>,
}

pub struct Round {
    oid: Oid,
    phase: Phase,
    is_shared: bool,
    /// Its rows have been read ahead, so the readers know nothing of it.
    is_held: bool,
    rows: u64,
    /// The upper bounds of its chunks.
    cuts: Vec<Bound>,
    high_watermark: Lsn,
    /// Its waits for the stream and for commits are added to this.
    began: Instant,
    opened_at: Instant,
    paused: Duration,
    /// What it took to lock the table and take the snapshot.
    latency: Duration,
    lock: Option<Lock>,
    failure: Option<Error>,
    writing: Option<Writing>,
}

impl Round {
    pub fn begin(
        cx: &mut Context,
        target: &mut Target,
        pace: &mut Pace,
        is_shared: bool,
        is_live: bool,
    ) -> Option<Self> {
        let (oid, now) = (target.id().0, cx.now.instant);
        let (snapshot, settings) = (cx.snapshots.get(oid)?, &cx.config.snapshot);
        let is_blocking = snapshot.request.blocking;
        let chunks = Chunks {
            selection: target.selection().clone(),
            from: match &snapshot.filter.progress.blocks {
                Some(read) if target.is_by_blocks() => read.before.bound(),
                _ => snapshot.filter.progress.cursor.clone(),
            },
            count: pace.chunks(settings, is_blocking && !is_shared),
            rows: target.chunk_rows(settings, is_live && !is_blocking),
        };
        tracing::debug!(table = %snapshot.name, "{}: a round reads up to {} chunks of {} rows", snapshot.name, chunks.count, chunks.rows);
        let whole = target.take_whole();
        Some(Self {
            oid,
            is_shared,
            is_held: whole.is_some(),
            rows: chunks.rows,
            latency: Duration::ZERO,
            phase: match whole {
                Some(whole) => Phase::Held(Some(whole.into())),
                None => Phase::Preparing(cx.actions.ask(|reply| ReaderRequest::Prepare(chunks, reply))),
            },
            cuts: Vec::new(),
            high_watermark: Lsn(0),
            began: now,
            opened_at: now,
            paused: Duration::ZERO,
            lock: None,
            failure: None,
            writing: None,
        })
    }

    pub fn is_catching_up(&self) -> bool {
        matches!(self.phase, Phase::CatchingUp | Phase::Finding(..))
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn is_finding(&self) -> bool {
        matches!(self.phase, Phase::Finding(..))
    }

    /// Whether the readers are sending pieces.
    pub fn has_pieces(&self) -> bool {
        matches!(self.phase, Phase::Finding(..) | Phase::Reading) && !self.is_held
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some() || self.failure.is_some()
    }

    pub fn receive(&mut self, piece: Result<Piece>) {
        match piece {
            Ok(piece) => self.writing = Some(Writing::new(piece)),
            Err(error) => self.failure = Some(error),
        }
    }

    /// Fails only if no record can be made. A failure of the read is an [`End`].
    pub fn advance(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        pace: &mut Pace,
        is_live: bool,
    ) -> Result<Option<End>> {
        if let Some(error) = self.failure.take() {
            return Ok(Some(End::Failed(error)));
        }
        if let Phase::Held(whole) = &mut self.phase
            && let Some(whole) = whole.take()
            && let Some(end) = self.open_held(cx, target, *whole)
        {
            return Ok(Some(end));
        }
        let end = match &self.phase {
            Phase::Preparing(cuts) => match cuts.take() {
                Some(Ok(cuts)) => self.take_cuts(cx, cuts),
                other => other.and_then(Result::err).map(End::Failed),
            },
            Phase::Pausing { .. } => self.pause(cx, pace)?,
            Phase::Opening(answer) => match answer.take() {
                Some(Ok(opened)) => self.open(cx, target, opened),
                other => other.and_then(Result::err).map(End::Failed),
            },
            Phase::Finding(..) => self.find(cx, target, pace)?,
            Phase::Reading => self.read(cx, target, pace, is_live)?,
            Phase::CatchingUp | Phase::Held(_) => None,
        };
        match self.phase {
            Phase::CatchingUp if end.is_none() => self.catch_up(cx, pace),
            _ => Ok(end),
        }
    }

    fn open_held(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        WholeTable { opened, lines }: WholeTable,
    ) -> Option<End> {
        ahead::set(cx, self.oid, ReadAhead::Over);
        let is_current = cx.tables.get(self.oid).is_some_and(|state| target.fingerprint().is_like(state));
        let is_admitted = cx.snapshots.get_mut(self.oid).is_some_and(|it| it.filter.admits(&opened.snapshot));
        if !is_admitted || !is_current && Duty::CheckReadAhead.is_done() {
            return Some(End::Stale);
        }
        self.cuts = vec![Bound::End];
        self.writing = Some(Writing::new(Piece { lines, reached: Some(Bound::End) }));
        self.open(cx, target, opened)
    }

    fn release(&self, cx: &mut Context, end: End) -> Option<End> {
        if !self.is_held {
            cx.actions.push(ReaderRequest::Release);
        }
        Some(end)
    }

    fn take_cuts(&mut self, cx: &mut Context, cuts: Vec<Bound>) -> Option<End> {
        self.cuts = cuts;
        cx.snapshots.set_stage(self.oid, Stage::Opening);
        let (now, is_awaiting) = (cx.now.instant, cx.snapshots.get(self.oid)?.filter.is_awaiting());
        self.phase = match is_awaiting && !self.is_shared {
            true => Phase::Pausing { since: now, look_at: now, look: Some(cx.actions.ask(Query::MvccSnapshot)) },
            false => Phase::Opening(cx.actions.ask(ReaderRequest::TakeSnapshot)),
        };
        None
    }

    fn pause(&mut self, cx: &mut Context, pace: &mut Pace) -> Result<Option<End>> {
        let Phase::Pausing { since, look_at, look } = &mut self.phase else { return Ok(None) };
        if look.is_none() && cx.is_due(*look_at) {
            *look = Some(cx.actions.ask(Query::MvccSnapshot));
        }
        let visible = Awaited::take_from(look).transpose()?;
        let (Some(visible), Some(snapshot)) = (visible, cx.snapshots.get_mut(self.oid)) else { return Ok(None) };
        let (now, filter) = (cx.now.instant, &mut snapshot.filter);
        filter.prune(&visible);
        if filter.wants_pause() && Duty::PauseStream.is_done() {
            if let Some(wait) = pace.pauses().next_look(now - *since) {
                *look_at = now + wait;
                cx.actions.wake_at(*look_at);
                return Ok(None);
            }
            filter.give_up_pause();
        }
        if *look_at != *since {
            self.paused = now - *since;
            self.began += self.paused;
            pace.pauses().end(self.paused, now);
        }
        if filter.is_awaiting() {
            wait_for_writers(cx, self.oid);
            return Ok(self.release(cx, End::Done));
        }
        self.phase = Phase::Opening(cx.actions.ask(ReaderRequest::TakeSnapshot));
        Ok(None)
    }

    /// Checks the round's snapshot. No change to the table has been classified since before it was taken.
    fn open(&mut self, cx: &mut Context, target: &mut Target, opened: RoundSnapshot) -> Option<End> {
        let RoundSnapshot { snapshot: read_under, xmin, high_watermark, fingerprint, is_outdated, backend } = opened;
        let (position, is_mvcc) = (cx.offset.lsn(), matches!(read_under, ReadSnapshot::Mvcc(_)));
        let snapshot = cx.snapshots.get_mut(self.oid)?;
        let table = snapshot.name.to_string();
        let is_mid_blocks = snapshot.filter.is_mid_blocks();
        if is_outdated && snapshot.filter.slot.take().is_some() {
            tracing::info!(
                table,
                "{table}: changed since the snapshot began, so the rest of it is read beside the stream"
            );
            if is_mid_blocks {
                requests::leave_blocks(cx, self.oid);
            }
            return self.release(cx, End::Stale);
        }
        if fingerprint.as_ref() != Some(target.fingerprint()) {
            return self.release(cx, End::Stale);
        } else if is_outdated {
            return self.release(cx, End::Done);
        }
        let (filter, until) =
            (&mut snapshot.filter, self.cuts.last().filter(|_| !target.is_by_blocks()).cloned().unwrap_or(Bound::End));
        let is_first = filter.progress.cursor == Bound::Start;
        if !is_mvcc && filter.progress.window.as_ref().is_some_and(|window| window.snapshot == read_under) {
            filter.extend(until);
        } else if filter.admits(&read_under) {
            filter.open(read_under, high_watermark, until);
        } else {
            wait_for_writers(cx, self.oid);
            return self.release(cx, End::Done);
        }

        let request = &snapshot.request;
        let may_repeat = !request.drops_changes && !request.again && (high_watermark > position || is_mvcc);
        if may_repeat && snapshot.is_outbox && is_first {
            tracing::warn!(
                table,
                "{table}: it is read without the slot's own snapshot, so an event inserted meanwhile may be published twice"
            );
        } else if may_repeat && !snapshot.is_upsert && !snapshot.is_outbox {
            cx.tables.diverge(self.oid, Divergence::ReadRestarted);
        }
        let follows_stream = snapshot.follows_stream() && is_mvcc;
        let state = cx.offset.state_mut();
        state.read_through = state.read_through.max(high_watermark);
        target.begin_round(cx, high_watermark, xmin);
        cx.snapshots.begin_round(self.oid, Stage::CatchingUp);
        self.high_watermark = high_watermark;
        self.opened_at = cx.now.instant;
        self.latency = self.opened_at - self.began;
        if follows_stream && Duty::CatchUp.is_done() {
            self.lock = Some(Lock { backend, checked_at: cx.now.instant, is_waited_for: None });
            self.phase = Phase::CatchingUp;
        } else {
            self.begin_reading(cx);
        }
        None
    }

    fn begin_reading(&mut self, cx: &mut Context) {
        cx.snapshots.set_stage(self.oid, Stage::Reading);
        if !self.is_held {
            cx.actions.push(ReaderRequest::Read(std::mem::take(&mut cx.snapshots.waits().published)));
        }
        self.began += cx.now.instant - self.opened_at;
        self.phase = Phase::Reading;
    }

    fn catch_up(&mut self, cx: &mut Context, pace: &mut Pace) -> Result<Option<End>> {
        if cx.offset.streamed_to() >= self.high_watermark {
            self.begin_reading(cx);
        // A change whose row cannot be told waits for the whole round, which waits for the stream.
        } else if cx.snapshots.waits().has_waited || self.is_in_the_way(cx)? {
            return Ok(self.put_off(cx, pace));
        } else if let Some((key, row_key)) = cx.snapshots.waits().wanted.take() {
            cx.actions.push(ReaderRequest::Find(key, row_key.clone()));
            self.phase = Phase::Finding(row_key, false);
        }
        Ok(None)
    }

    /// Ends the round unread. The next one starts when the stream is at this one's high watermark.
    fn put_off(&self, cx: &mut Context, pace: &mut Pace) -> Option<End> {
        cx.snapshots.get_mut(self.oid)?.after = Some(self.high_watermark);
        pace.halve(self.cuts.len());
        self.release(cx, End::Done)
    }

    fn find(&mut self, cx: &mut Context, target: &mut Target, pace: &mut Pace) -> Result<Option<End>> {
        let (Phase::Finding(row_key, is_found), Some(writing)) = (&mut self.phase, &mut self.writing) else {
            return Ok(None);
        };
        if !target.write(cx, writing)? {
            return Ok(None);
        } else if self.writing.take().is_some_and(|writing| writing.rows() > 0) {
            *is_found = true;
            return Ok(None);
        }
        let waits = cx.snapshots.waits();
        waits.wanted = None;
        match is_found {
            true => drop(waits.published.insert(std::mem::take(row_key))),
            false => waits.missing = Some(std::mem::take(row_key)),
        }
        self.phase = Phase::CatchingUp;
        // After a bulk update, a new snapshot is cheaper than a query for each row.
        let is_bulk = waits.published.len() as u64 > 2 * self.rows * cx.config.snapshot.threads as u64;
        Ok(is_bulk.then(|| self.put_off(cx, pace)).flatten())
    }

    fn read(&mut self, cx: &mut Context, target: &mut Target, pace: &mut Pace, is_live: bool) -> Result<Option<End>> {
        if let Some(writing) = &mut self.writing {
            let began = cx.commits.enter_chunk(cx.now.instant);
            let is_written = target.write(cx, writing)?;
            let Some(writing) = self.writing.take_if(|_| is_written) else { return Ok(None) };
            let (rows, is_last) = (writing.rows(), writing.reached().is_some_and(|it| Some(it) == self.cuts.last()));
            pace.count_rows(rows, cx.config.snapshot.rows_per_second, began);
            if target.pass(cx, writing, began)? {
                cx.commits.leave_chunk();
                cx.commits.note_change();
                if rows > ROWS_WORTH_A_BATCH && !self.is_held || cx.commits.owes_checkpoint() {
                    pace.note_batch(cx.commits.request(is_live || !cx.snapshots.has_rows_left()));
                }
            }
            if is_last {
                if self.is_shared || cx.snapshots.get(self.oid).is_none_or(|snapshot| !snapshot.request.blocking) {
                    let is_felt = cx.snapshots.waits().has_waited || cx.config.snapshot.rows_per_second.is_some();
                    pace.resize(cx.now.instant - self.began, self.latency, self.paused, is_felt);
                }
                return Ok(Some(End::Done));
            }
        }
        let Some(snapshot) = cx.snapshots.get(self.oid).filter(|_| !cx.commits.is_mid_chunk()) else { return Ok(None) };
        let is_paused = cx.offset.state().paused && snapshot.request.incremental && !self.is_shared;
        // Rows that no cursor tells of cannot be left half published.
        let may_end = snapshot.request.again || !snapshot.filter.progress.unordered_rows_sent;
        Ok((may_end && (is_paused || snapshot.request.blocking && self.is_in_the_way(cx)?)).then_some(End::Interrupted))
    }

    /// The application queues behind DDL that waits for a round's lock. So the rounds whose length is not in
    /// pgwake's hands, or is a whole table's, end for it.
    fn is_in_the_way(&mut self, cx: &mut Context) -> Result<bool> {
        let Some(lock) = &mut self.lock else { return Ok(false) };
        let answer = Awaited::take_from(&mut lock.is_waited_for).transpose()?;
        if lock.is_waited_for.is_none() && cx.is_due(lock.checked_at + LOCK_CHECK) {
            lock.checked_at = cx.now.instant;
            lock.is_waited_for = Some(cx.actions.ask(|reply| Query::IsWaitedFor(lock.backend, reply)));
        }
        Ok(answer == Some(true))
    }
}
