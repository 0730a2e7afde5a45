//! Small tables, described and read together ahead of their rounds, so that they share their round trips.
//!
//! **The argument.** Each still has its own round, which takes the rows and their snapshot from here. That snapshot is
//! older than the round, so the round checks two things more strictly. It must see every transaction that the table has
//! awaited since it was seeded, for none has been pruned. And the table's state must still be that of the description.
//! If a check fails, the rows are dropped, and the table is read on its own.

use std::collections::BTreeMap;

use super::target::Target;
use crate::config::ReadOrder;
use crate::engine::action::{Query, ReaderRequest, TableFacts, WholeTable};
use crate::engine::context::Context;
use crate::engine::reply::Awaited;
use crate::engine::snapshots::{ReadAhead, TableSnapshot};
use crate::error::Result;
use crate::model::Oid;
use crate::model::checkpoint::Progress;

const MOST_TABLES: usize = 64;
/// By the statistics.
const MOST_BYTES: u64 = 4 << 20;

pub enum Ahead {
    /// With the generation of each table's snapshot.
    Describing(BTreeMap<Oid, u64>, Awaited<Vec<TableFacts>>),
    Reading(Vec<Target>, Awaited<BTreeMap<Oid, WholeTable>>),
}

pub enum Step {
    Waiting(Ahead),
    Done(Vec<Target>),
}

/// The tables that are next, from this one on, as far as they can be read together. None if it would be alone.
pub fn companions(cx: &Context, first: Oid, is_shared: bool) -> BTreeMap<Oid, u64> {
    let (settings, position) = (&cx.config.snapshot, cx.offset.lsn());
    let fits = |(_, it): &(Oid, &TableSnapshot)| {
        let (sql, Progress { rows, window, blocks, .. }) = (it.custom_sql(settings), &it.filter.progress);
        it.read_ahead == ReadAhead::Possible
            && (*rows == 0 && window.is_none() && blocks.is_none() && it.filter.is_untouched())
            && (it.is_due(cx.now.instant, position) && it.after.is_some())
            && (sql.query.is_none() && sql.condition.is_none() && it.filter.slot.is_some() == is_shared)
    };
    let mut bytes = 0;
    let has_room = |(oid, _): &(Oid, _)| {
        bytes += cx.scans.summary(*oid).bytes;
        bytes <= MOST_BYTES
    };
    let next = cx.snapshots.from(first).take_while(fits).take_while(has_room).take(MOST_TABLES);
    let next: BTreeMap<_, _> = next.map(|(oid, snapshot)| (oid, snapshot.generation)).collect();
    let is_allowed = settings.rows_per_second.is_none() && !(is_shared && settings.order == ReadOrder::Block);
    if next.len() > 1 && is_allowed { next } else { BTreeMap::new() }
}

pub fn set(cx: &mut Context, oid: Oid, state: ReadAhead) {
    cx.snapshots.get_mut(oid).into_iter().for_each(|snapshot| snapshot.read_ahead = state);
}

impl Ahead {
    pub fn begin(cx: &mut Context, tables: BTreeMap<Oid, u64>) -> Self {
        let oids: Vec<_> = tables.keys().copied().collect();
        oids.iter().for_each(|oid| set(cx, *oid, ReadAhead::Over));
        Self::Describing(tables, cx.actions.ask(|reply| Query::Tables(oids, reply)))
    }

    /// A table that fails here fails again in its own round, which says why.
    pub fn go_on(self, cx: &mut Context) -> Result<Step> {
        match self {
            Self::Describing(tables, answer) if answer.is_answered() => {
                let mut targets = Vec::new();
                for facts in answer.take().and_then(Result::ok).unwrap_or_default() {
                    let oid = facts.table.oid;
                    let is_current = cx.snapshots.get(oid).map(|it| &it.generation) == tables.get(&oid)
                        && cx.tables.get(oid).is_some_and(|state| facts.fingerprint.is_like(state));
                    if is_current && let Ok(Some(target)) = Target::new(cx, oid, facts) {
                        set(cx, oid, ReadAhead::Held);
                        targets.push(target);
                    }
                }
                let selections = targets.iter().map(|target| target.selection().clone()).collect();
                let answer = cx.actions.ask(|reply| ReaderRequest::ReadAhead(selections, reply));
                Ok(Step::Waiting(Self::Reading(targets, answer)))
            }
            Self::Reading(mut targets, answer) if answer.is_answered() => {
                let mut tables = answer.take().transpose()?.unwrap_or_default();
                targets.retain_mut(|target| {
                    let (oid, table) = (target.id().0, tables.remove(&target.id().0));
                    if table.is_none() {
                        set(cx, oid, ReadAhead::Over);
                    }
                    table.map(|table| target.hold(table)).is_some()
                });
                let with_rows = targets.iter().filter(|target| target.holds_rows() == Some(true));
                cx.output.register_ahead(with_rows.map(Target::plan), &mut cx.actions);
                Ok(Step::Done(targets))
            }
            ahead => Ok(Step::Waiting(ahead)),
        }
    }
}
