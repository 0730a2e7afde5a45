//! Scheduling snapshots: which table is read next, and under which snapshot.
//!
//! A round reads some chunks of one table. Under a slot's exported snapshot the stream waits until all tables are read.
//! Otherwise each round has an MVCC snapshot of its own, and the stream goes on.

mod ahead;
mod aim;
mod pace;
mod pause;
mod round;
mod setbacks;
mod target;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use self::ahead::{Ahead, Step};
use self::aim::{Aim, Aimed};
use self::pace::Pace;
use self::round::{End, Round};
use self::target::Target;
use super::action::{Action, Query, ReaderRequest, TableFacts};
use super::context::Context;
use super::duty::Duty;
use super::reply::Awaited;
use super::requests;
use super::snapshots::{ReadAhead, TableSnapshot};
use crate::error::{Error, Result};
use crate::model::{Lsn, MvccSnapshot, Oid};
use crate::snapshot::Piece;

/// Tables that may wait for the stream to pass their last window. Each is stored in every offset.
const MAX_WINDOWS: usize = 32;
/// How often the sets of awaited transactions are made small while their tables wait their turn.
const PRUNE_INTERVAL: Duration = Duration::from_secs(1);

/// A table, and the generation of its snapshot.
type SnapshotId = (Oid, u64);

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Importing(Awaited<Lsn>),
    /// For the snapshots up to this generation that wait for the stream to get there.
    FindingEndOfLog(u64, Awaited<Lsn>),
    ReadingAhead(Ahead),
    Aiming(SnapshotId, Aim),
    /// For the snapshots up to this generation.
    Seeding(u64, Awaited<Vec<(Oid, u32)>>),
    Round(Box<Round>),
    /// DDL may have got in between describing the table and locking it, and then the error means nothing.
    Failed(Error, Awaited<Option<TableFacts>>),
}

/// A slot's exported snapshot. The tables to be read under it have its position in their filters.
#[derive(Clone, Copy)]
struct Shared {
    lsn: Lsn,
    /// The stream must first reach `lsn`, because rows would otherwise precede changes that they include.
    is_ahead: bool,
}

#[derive(Default)]
pub struct Rounds {
    phase: Phase,
    target: Option<Box<Target>>,
    /// The tables that have been read ahead.
    held: BTreeMap<Oid, Target>,
    shared: Option<Shared>,
    pace: Pace,
    has_readers: bool,
    wants_piece: bool,
    prune: Option<Awaited<MvccSnapshot>>,
    pruned_at: Option<Instant>,
}

/// Whether it should be read under a slot's snapshot, where there is one.
fn suits_slot(cx: &Context, snapshot: &TableSnapshot) -> bool {
    snapshot.filter.wants_read() && (!snapshot.request.incremental || snapshot.is_outbox || cx.upstream.is_standby)
}

fn select(cx: &Context, test: impl Fn(&TableSnapshot) -> bool) -> Vec<Oid> {
    cx.snapshots.iter().filter(|(_, snapshot)| test(snapshot)).map(|(oid, _)| oid).collect()
}

impl Rounds {
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    fn round(&self) -> Option<&Round> {
        if let Phase::Round(round) = &self.phase { Some(round) } else { None }
    }

    pub fn is_writing(&self) -> bool {
        self.round().is_some_and(Round::is_writing)
    }

    /// Whether nothing is being done but, perhaps, waiting for the stream.
    pub fn waits_for_stream(&self) -> bool {
        !self.is_shared() && (matches!(self.phase, Phase::Idle) || self.round().is_some_and(Round::is_catching_up))
    }

    pub fn holds_stream(&self, cx: &Context) -> bool {
        let mut blocking = cx.snapshots.iter().take_while(|(_, snapshot)| snapshot.request.blocking);
        match (&self.phase, self.shared) {
            // A new slot must start beyond everything that has been streamed.
            (Phase::Importing(_), _) => true,
            (_, Some(shared)) => !shared.is_ahead,
            (Phase::Round(round), _) if round.is_catching_up() => false,
            _ => blocking.any(|(_, snapshot)| snapshot.is_due(cx.now.instant, cx.offset.lsn())),
        }
    }

    pub fn wants_piece(&self) -> bool {
        self.wants_piece
    }

    /// Until the next [`Self::advance`].
    pub fn decline_pieces(&mut self) {
        self.wants_piece = false;
    }

    pub fn receive(&mut self, piece: Result<Piece>) {
        self.wants_piece = false;
        if let Phase::Round(round) = &mut self.phase {
            round.receive(piece);
        }
    }

    pub fn import_snapshot(&mut self, cx: &mut Context) {
        if cx.snapshots.iter().any(|(_, snapshot)| suits_slot(cx, snapshot)) {
            self.has_readers = true;
            self.phase = Phase::Importing(cx.actions.ask(ReaderRequest::ImportSnapshot));
        }
    }

    /// Returns whether no import is under way any more.
    pub fn finish_import(&mut self, cx: &mut Context) -> Result<bool> {
        let Phase::Importing(answer) = &self.phase else { return Ok(true) };
        let Some(lsn) = answer.take().transpose()? else { return Ok(false) };
        let mut is_ahead = false;
        for oid in select(cx, |snapshot| suits_slot(cx, snapshot)) {
            if let Some(snapshot) = cx.snapshots.get_mut(oid) {
                snapshot.filter.slot = Some(lsn);
                is_ahead |= snapshot.follows_stream() && cx.offset.lsn() < lsn && Duty::ReachSlot.is_done();
            }
        }
        self.shared = Some(Shared { lsn, is_ahead });
        self.phase = Phase::Idle;
        Ok(true)
    }

    /// `stream_waits` if a change waits for rows of the round.
    pub fn advance(&mut self, cx: &mut Context, may_begin: bool, stream_waits: bool) -> Result<()> {
        let is_live = !stream_waits && cx.commits.is_live(cx.now.instant);
        self.prune(cx)?;
        self.drop_outdated(cx);
        self.finish_import(cx)?;
        self.phase = match std::mem::take(&mut self.phase) {
            Phase::FindingEndOfLog(generation, answer) if answer.is_answered() => {
                let end = answer.take().transpose()?;
                for oid in select(cx, |it| it.after.is_none() && it.generation <= generation) {
                    cx.snapshots.get_mut(oid).into_iter().for_each(|snapshot| snapshot.after = end);
                }
                Phase::Idle
            }
            Phase::ReadingAhead(ahead) => match ahead.go_on(cx)? {
                Step::Waiting(ahead) => Phase::ReadingAhead(ahead),
                Step::Done(targets) => {
                    self.held.extend(targets.into_iter().map(|target| (target.id().0, target)));
                    Phase::Idle
                }
            },
            Phase::Aiming(id, aim) => self.aim(cx, id, aim)?,
            Phase::Seeding(generation, answer) if answer.is_answered() => {
                seed(cx, generation, &answer.take().transpose()?.unwrap_or_default());
                Phase::Idle
            }
            Phase::Round(round) => self.go_on(cx, round, is_live)?,
            Phase::Failed(error, answer) if answer.is_answered() => {
                let now = answer.take().transpose()?.flatten().map(|facts| facts.fingerprint);
                if let Some(target) = self.target.take().filter(|target| now.as_ref() == Some(target.fingerprint())) {
                    setbacks::set_back(cx, target.id().0, error)?;
                }
                Phase::Idle
            }
            phase => phase,
        };
        requests::end_complete(cx);
        if matches!(self.phase, Phase::Idle) && may_begin && self.pace.resumes_at().is_none_or(|at| cx.is_due(at)) {
            self.begin(cx, is_live);
        }
        // Nothing that it waits for would call the engine.
        if self.round().is_some_and(Round::is_held) && !cx.output.awaits_schema() {
            cx.actions.wake_at(cx.now.instant);
        }
        self.wants_piece = self.round().is_some_and(|round| {
            let is_rested = self.pace.rested_at().is_none_or(|at| cx.is_due(at));
            let gives_way = is_live && !cx.commits.is_committed(self.pace.awaited_batch());
            let is_urgent = round.is_finding() || cx.commits.is_mid_chunk();
            round.has_pieces() && !round.is_writing() && (is_urgent || is_rested && !gives_way)
        });
        Ok(())
    }

    fn prune(&mut self, cx: &mut Context) -> Result<()> {
        if let Some(now) = Awaited::take_from(&mut self.prune) {
            cx.snapshots.prune(&now?);
        }
        if self.prune.is_none()
            && !cx.snapshots.is_empty()
            && !self.is_shared()
            && self.pruned_at.is_none_or(|at| cx.is_due(at + PRUNE_INTERVAL))
        {
            self.pruned_at = Some(cx.now.instant);
            self.prune = Some(cx.actions.ask(Query::MvccSnapshot));
        }
        Ok(())
    }

    /// Ends the work on a snapshot that has ended or started over meanwhile.
    fn drop_outdated(&mut self, cx: &mut Context) {
        let is_outdated =
            |(oid, generation): SnapshotId| cx.snapshots.get(oid).is_none_or(|it| it.generation != generation);
        let has_lost_target = self.target.take_if(|target| is_outdated(target.id())).is_some();
        match &self.phase {
            Phase::Aiming(id, _) if is_outdated(*id) => {}
            Phase::Failed(..) if has_lost_target => {}
            Phase::Round(round) if has_lost_target && round.is_held() => cx.commits.leave_chunk(),
            Phase::Round(round) if has_lost_target && self.is_shared() && !round.has_pieces() => {
                cx.actions.push(ReaderRequest::Reset);
            }
            Phase::Round(_) if has_lost_target => {
                cx.commits.leave_chunk();
                self.close_readers(cx);
            }
            _ => return,
        }
        self.phase = Phase::Idle;
    }

    /// A slot's snapshot goes with them, and what was left to it is read in another way.
    fn close_readers(&mut self, cx: &mut Context) {
        if std::mem::take(&mut self.has_readers) {
            cx.actions.push(Action::CloseReaders);
        }
        self.drop_held(cx);
        if self.shared.take().is_some() {
            self.target = None;
            select(cx, |snapshot| snapshot.filter.is_mid_blocks())
                .into_iter()
                .for_each(|oid| requests::leave_blocks(cx, oid));
            for oid in select(cx, |snapshot| snapshot.filter.slot.is_some()) {
                cx.snapshots.get_mut(oid).into_iter().for_each(|snapshot| snapshot.filter.slot = None);
            }
        }
    }

    fn drop_held(&mut self, cx: &mut Context) {
        std::mem::take(&mut self.held).into_keys().for_each(|oid| ahead::set(cx, oid, ReadAhead::Over));
    }

    fn aim(&mut self, cx: &mut Context, id: SnapshotId, aim: Aim) -> Result<Phase> {
        match aim.go_on(cx, id.0) {
            Ok(aimed) => Ok(self.take_aim(cx, id, aimed)),
            Err(error) => {
                ahead::set(cx, id.0, ReadAhead::Over);
                setbacks::set_back(cx, id.0, error).map(|()| Phase::Idle)
            }
        }
    }

    fn take_aim(&mut self, cx: &mut Context, id: SnapshotId, aimed: Aimed) -> Phase {
        match aimed {
            Aimed::Waiting(aim) => return Phase::Aiming(id, aim),
            Aimed::Done(target) => self.target.insert(target).announce(cx),
            Aimed::Void => {}
        }
        Phase::Idle
    }

    /// The way to a table's first round.
    fn approach(&mut self, cx: &mut Context, id @ (oid, _): SnapshotId) -> Phase {
        self.pace.begin_table();
        if let Some(target) = self.held.remove(&oid).filter(|target| target.id() == id) {
            cx.actions.wake_at(cx.now.instant);
            let aimed = aim::look_ahead(cx, target.into());
            return self.take_aim(cx, id, aimed);
        }
        let companions =
            if self.held.is_empty() { ahead::companions(cx, oid, self.is_shared()) } else { BTreeMap::new() };
        let is_unseeded = |oid: &Oid| cx.snapshots.get(*oid).is_some_and(|snapshot| !snapshot.filter.is_seeded());
        if companions.is_empty() {
            ahead::set(cx, oid, ReadAhead::Over);
            Phase::Aiming(id, Aim::begin(cx, oid))
        } else if !self.is_shared() && companions.keys().any(is_unseeded) {
            Phase::Seeding(cx.snapshots.generation(), cx.actions.ask(Query::Writers))
        } else {
            Phase::ReadingAhead(Ahead::begin(cx, companions))
        }
    }

    fn go_on(&mut self, cx: &mut Context, mut round: Box<Round>, is_live: bool) -> Result<Phase> {
        let Some(target) = &mut self.target else { return Ok(Phase::Idle) };
        let Some(end) = round.advance(cx, target, &mut self.pace, is_live)? else { return Ok(Phase::Round(round)) };
        let (oid, mut phase) = (target.id().0, Phase::Idle);
        if matches!(&end, End::Failed(error) if setbacks::give_up_sorting(cx, oid, error)) {
            cx.actions.push(ReaderRequest::Reset);
            cx.snapshots.end_round();
            self.target = None;
            return Ok(phase);
        }
        match (end, cx.snapshots.get(oid)) {
            (End::Failed(error), Some(snapshot)) => {
                let error = setbacks::check_failure(cx, snapshot, error)?;
                cx.commits.leave_chunk();
                cx.actions.push(ReaderRequest::Reset);
                phase = Phase::Failed(error, cx.actions.ask(|reply| Query::Table(oid, None, reply)));
            }
            (End::Stale, _) => self.target = None,
            (End::Interrupted | End::Failed(_), _) => self.close_readers(cx),
            (End::Done, _) => {}
        }
        cx.snapshots.end_round();
        Ok(phase)
    }

    fn begin(&mut self, cx: &mut Context, is_live: bool) {
        let Some(oid) = self.next_table(cx) else {
            if !self.is_shared() && (cx.offset.state().paused || !cx.snapshots.has_rows_left()) {
                self.close_readers(cx);
                self.target.take().into_iter().for_each(|left| ahead::set(cx, left.id().0, ReadAhead::Over));
            }
            return;
        };
        let Some(snapshot) = cx.snapshots.get(oid) else { return };
        let (id, generation) = ((oid, snapshot.generation), cx.snapshots.generation());
        self.has_readers = true;
        if snapshot.after.is_none() && !self.is_shared() {
            self.phase = Phase::FindingEndOfLog(generation, cx.actions.ask(Query::EndOfLog));
        // On a standby only a slot's snapshot says truly what it sees.
        } else if cx.upstream.is_standby && !self.is_shared() {
            self.import_snapshot(cx);
        } else if self.target.as_ref().is_none_or(|target| target.id() != id) {
            if let Some(left) = self.target.take() {
                ahead::set(cx, left.id().0, ReadAhead::Over);
            }
            self.held.retain(|oid, target| cx.snapshots.get(*oid).is_some_and(|it| it.generation == target.id().1));
            self.phase = self.approach(cx, id);
        } else if !snapshot.filter.is_seeded() && !self.is_shared() {
            self.phase = Phase::Seeding(generation, cx.actions.ask(Query::Writers));
        } else if let Some(target) = &mut self.target
            && let Some(round) = Round::begin(cx, target, &mut self.pace, self.shared.is_some(), is_live)
        {
            self.phase = Phase::Round(round.into());
        }
    }

    fn next_table(&mut self, cx: &mut Context) -> Option<Oid> {
        let (now, position) = (cx.now.instant, cx.offset.lsn());
        if let Some(shared) = &mut self.shared {
            shared.is_ahead &= cx.offset.streamed_to() < shared.lsn;
            if shared.is_ahead {
                return None;
            }
            let next = cx.snapshots.iter().find(|(_, it)| it.has_rows_left() && it.filter.slot == Some(shared.lsn));
            match next.map(|(oid, snapshot)| (oid, snapshot.retry_at(now))) {
                Some((oid, retry_at)) => return retry_at.is_none_or(|at| cx.is_due(at)).then_some(oid),
                None => self.close_readers(cx),
            }
        }
        let is_paused = cx.offset.state().paused;
        let mut retry_at = None;
        let next = cx.snapshots.iter().find(|(_, snapshot)| {
            retry_at = retry_at.into_iter().chain(snapshot.retry_at(now)).min();
            snapshot.is_due(now, position) && !(is_paused && snapshot.request.incremental)
        });
        let has_room = cx.snapshots.with_windows().count() < MAX_WINDOWS;
        let next =
            next.filter(|(_, it)| it.filter.wants_read() && (has_room || it.request.blocking)).map(|(oid, _)| oid);
        retry_at.into_iter().for_each(|at| cx.actions.wake_at(at));
        next
    }
}

/// `writers` were writing after the snapshots up to this generation had been added.
fn seed(cx: &mut Context, generation: u64, writers: &[(Oid, u32)]) {
    for oid in select(cx, |snapshot| !snapshot.filter.is_seeded() && snapshot.generation <= generation) {
        let is_part = |relation| relation == oid || cx.tables.get(oid).is_some_and(|it| it.has_leaf(relation));
        let writers = writers.iter().filter(|(relation, _)| is_part(*relation)).map(|(_, xid)| *xid);
        if let Some(snapshot) = cx.snapshots.get_mut(oid) {
            snapshot.filter.seed(writers);
        }
    }
}
