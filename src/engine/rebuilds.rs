//! Publishing a table anew, where its topic cannot be repaired.
//!
//! **The argument.** A rebuild commits all that has been published, notes the topic's ends, and then gives the table
//! a first snapshot. Such a snapshot publishes each change once, in an `r` event or from the stream, with or without
//! a key (`snapshot::filter`). So the records from those ends on add up to the table, whatever lies before them.
//!
//! The older records are made void too, for a consumer that reads on or starts from the beginning:
//!
//! - A truncate event goes to every partition, and the noted ends move past it. A table without a unique key always
//!   gets one, because its rows would otherwise count twice.
//! - A table with a unique key gets none if `skipped.operations` or a transform drops them, or if the topic is
//!   compacted and so takes no record without a key. A repair then deletes the keys that the snapshot has not replaced.
//!
//! **Crashes.** The request is part of the offset. The truncate event, the ends and the pending snapshot commit together,
//! so the next session either begins the rebuild again or goes on with its snapshot.

use super::action::{Query, TableFacts};
use super::context::Context;
use super::output::Emitted;
use super::reply::Awaited;
use super::requests;
use super::scans::ScanId;
use crate::error::{self, Result, fatal};
use crate::model::batch::Placement;
use crate::model::captured::Divergence;
use crate::model::rebuild::Start;
use crate::model::{Oid, Row};
use crate::record::{Event, Kind, Outline, Plan, SourceInfo};

/// Finds where a topic ends once all that has been queued is committed.
struct Ends {
    topic: String,
    batch: u64,
    asked: Option<Awaited<(Vec<i64>, Option<String>)>>,
}

impl Ends {
    fn after_commit(cx: &mut Context, topic: String) -> Self {
        Self { topic, batch: cx.commits.request(true), asked: None }
    }

    /// Also gives the topic's `cleanup.policy`.
    fn get(&mut self, cx: &mut Context) -> Result<Option<(Start, Option<String>)>> {
        if !cx.commits.is_committed(self.batch) {
            return Ok(None);
        }
        let asked =
            self.asked.get_or_insert_with(|| cx.actions.ask(|reply| Query::TopicEnds(self.topic.clone(), reply)));
        let time = cx.now.micros() / 1000;
        let start = |offsets| Start { topic: self.topic.clone(), offsets, time, truncated: false };
        Ok(asked.get().transpose()?.map(|(offsets, policy)| (start(offsets), policy)))
    }
}

enum Phase {
    /// What has diverged so far must be marked now, so as to be cleared.
    Scanning(ScanId),
    Describing(Awaited<Option<TableFacts>>),
    BeforeTruncate(Box<Plan>, Ends),
    AfterTruncate(Ends),
}

#[derive(Default)]
pub struct Rebuilds {
    current: Option<(Oid, Phase)>,
    /// No rebuild was pending in this generation of the tables' states.
    checked: u64,
}

impl Rebuilds {
    /// Whether no record may be made, because a topic's ends are being noted.
    pub fn holds_records(&self) -> bool {
        matches!(self.current, Some((_, Phase::BeforeTruncate(..) | Phase::AfterTruncate(_))))
    }

    /// `is_mid_piece` while rows of a snapshot are being written.
    pub fn advance(&mut self, cx: &mut Context, may_begin: bool, is_mid_piece: bool) -> Result<()> {
        if let Some((oid, phase)) = self.current.take() {
            let may_hold = !is_mid_piece && !cx.commits.is_mid_chunk();
            match go_on(cx, oid, phase, may_hold) {
                Ok(phase) => self.current = phase.map(|phase| (oid, phase)),
                Err(error) => give_up(cx, oid, error)?,
            }
        }
        if self.current.is_none() && may_begin && self.checked != cx.tables.generation() {
            match cx.tables.all().iter().find(|(_, state)| state.awaits_rebuild()) {
                Some((&oid, _)) => self.current = Some((oid, Phase::Scanning(cx.scans.request_before_repair(oid)))),
                None => self.checked = cx.tables.generation(),
            }
        }
        Ok(())
    }
}

fn give_up(cx: &mut Context, oid: Oid, error: error::Error) -> Result<()> {
    match cx.tables.get(oid) {
        Some(state) if state.awaits_rebuild() && error.kind != error::Kind::Transient => {
            tracing::error!(table = state.name, "{} is not rebuilt: {error}", state.name);
        }
        Some(_) => return Err(error),
        None => {}
    }
    cx.tables.edit(oid, |state| state.rebuild.iter_mut().for_each(|rebuild| rebuild.pending = false));
    Ok(())
}

fn go_on(cx: &mut Context, oid: Oid, mut phase: Phase, may_hold: bool) -> Result<Option<Phase>> {
    let gone = || fatal!("it is no longer captured");
    match &mut phase {
        Phase::Scanning(scan) if cx.scans.is_finished(*scan) => {
            cx.tables.captured(oid).ok_or_else(gone)?;
            return Ok(Some(Phase::Describing(cx.actions.ask(|reply| Query::Table(oid, None, reply)))));
        }
        Phase::Describing(facts) if may_hold && facts.is_answered() => {
            let plan = cx.output.encoder().plan(facts.take().transpose()?.flatten().ok_or_else(gone)?.table)?;
            let topic = cx.output.encoder().topic_to_rebuild(&plan)?;
            return Ok(Some(Phase::BeforeTruncate(plan.into(), Ends::after_commit(cx, topic))));
        }
        Phase::BeforeTruncate(plan, ends) => {
            if let Some((start, policy)) = ends.get(cx)? {
                cx.tables.captured(oid).ok_or_else(gone)?;
                if let Some(truncated) = void_older_records(cx, plan, &start.topic, policy.as_deref())? {
                    let start = Start { truncated, ..start };
                    begin(cx, oid, plan, &start);
                    return Ok(truncated.then(|| Phase::AfterTruncate(Ends::after_commit(cx, start.topic))));
                }
            }
        }
        Phase::AfterTruncate(ends) => {
            if let Some((start, _)) = ends.get(cx)? {
                note_start(cx, oid, &Start { truncated: true, ..start }, true);
                return Ok(None);
            }
        }
        Phase::Scanning(_) | Phase::Describing(_) => {}
    }
    Ok(Some(phase))
}

/// Whether a truncate event has gone to every partition. `None` until its schema has an id.
fn void_older_records(cx: &mut Context, plan: &mut Plan, topic: &str, policy: Option<&str>) -> Result<Option<bool>> {
    let (is_keyed, is_compacted) = (plan.key().is_upsert(), policy.map(|policy| policy.contains("compact")));
    if !is_keyed && is_compacted == Some(true) {
        return Err(fatal!("it has no unique key, and {topic} is compacted; set its cleanup.policy to delete"));
    } else if is_keyed && (cx.config.events.skipped.truncate || is_compacted != Some(false)) {
        return Ok(Some(false));
    }
    let info = SourceInfo { time: cx.now.micros(), now: cx.now.nanos, snapshot: "false", ..SourceInfo::default() };
    match cx.emit(plan, Kind::Truncate, &Event { before: Row::default(), after: Row::default(), info: &info }) {
        Ok(Emitted::AwaitsSchema) => return Ok(None),
        Ok(Emitted::Done) => {}
        Err(error) if error.kind == error::Kind::Transient => return Err(error),
        Err(error) => tracing::warn!(table = plan.origin(), "{error}; it is rebuilt without a truncate event"),
    }
    // The transforms may have dropped the event, or sent it elsewhere.
    let last = cx.output.batch().records().next_back();
    Ok(Some(last.is_some_and(|record| record.placement == Placement::Everywhere && record.route.topic == topic)))
}

fn begin(cx: &mut Context, oid: Oid, plan: &Plan, start: &Start) {
    requests::add(cx, oid, requests::first(&cx.config, true));
    cx.tables.replan(oid);
    cx.tables.void_comparison(oid);
    let removes_keys = !start.truncated && Outline::of(cx.output.encoder(), plan, &cx.config.events).is_ok();
    cx.tables.edit(oid, |state| {
        // No comparison can remove the old keys while the publication leaves out changes. One that succeeds ends the mark.
        let kept = state.diverged.filter(|reason| removes_keys && *reason == Divergence::OperationsUnpublished);
        state.clear_divergence();
        state.diverged = kept;
        state.snapshot_repairs = false;
        state.set_repair(false, false);
    });
    if removes_keys {
        cx.tables.request_repair(oid);
    }
    note_start(cx, oid, start, !start.truncated);
}

fn note_start(cx: &mut Context, oid: Oid, start: &Start, is_final: bool) {
    cx.tables.edit(oid, |state| {
        if let Some(rebuild) = &mut state.rebuild {
            rebuild.pending = false;
            rebuild.start = Some(start.clone());
        }
        if is_final {
            let table = &state.name;
            tracing::info!(table, "{table} is being rebuilt; its consumers must clear their copies, and read {start}");
        }
    });
    cx.commits.request(true);
}
