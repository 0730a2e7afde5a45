//! From a pending snapshot to a target: what must be known of a table before its first round.

use super::target::Target;
use crate::engine::action::{Query, ReaderRequest, TableFacts};
use crate::engine::context::Context;
use crate::engine::reply::Awaited;
use crate::engine::requests;
use crate::engine::scans::ScanId;
use crate::engine::snapshots::TableSnapshot;
use crate::error::Result;
use crate::model::Oid;

/// How many tables are asked at once whether they have rows.
const LOOK_AHEAD: usize = 64;

pub enum Aim {
    Describing(Awaited<Option<TableFacts>>),
    /// What has changed must be judged by what has been published so far, and not by what the round adds.
    Scanning(ScanId, Option<Box<TableFacts>>),
    /// Finds out whether this table's last row is the snapshot's last.
    LookingAhead(Box<Target>, Vec<Oid>, Awaited<Vec<bool>>),
}

pub enum Aimed {
    Waiting(Aim),
    Done(Box<Target>),
    /// The snapshot has ended or started over.
    Void,
}

impl Aim {
    pub fn begin(cx: &mut Context, oid: Oid) -> Self {
        let query = cx.snapshots.get(oid).and_then(|snapshot| snapshot.custom_sql(&cx.config.snapshot).query);
        Self::Describing(cx.actions.ask(|reply| Query::Table(oid, query, reply)))
    }

    pub fn go_on(self, cx: &mut Context, oid: Oid) -> Result<Aimed> {
        let facts = match self {
            Self::Describing(answer) if answer.is_answered() => {
                let facts = answer.take().transpose()?.flatten();
                let is_known = |(facts, state): (&TableFacts, _)| facts.fingerprint.is_like(state);
                if !facts.as_ref().zip(cx.tables.get(oid)).is_some_and(is_known) {
                    return Ok(Aimed::Waiting(Self::Scanning(cx.scans.request_table(oid), facts.map(Box::new))));
                }
                facts
            }
            Self::Scanning(scan, facts) if cx.scans.is_finished(scan) => facts.map(|facts| *facts),
            Self::LookingAhead(target, oids, answer) if answer.is_answered() => {
                for (oid, has_rows) in oids.into_iter().zip(answer.take().transpose()?.unwrap_or_default()) {
                    cx.snapshots.get_mut(oid).into_iter().for_each(|other| other.has_rows = Some(has_rows));
                }
                return Ok(look_ahead(cx, target));
            }
            aim => return Ok(Aimed::Waiting(aim)),
        };
        let Some(facts) = facts else {
            requests::end(cx, oid);
            return Ok(Aimed::Void);
        };
        Ok(Target::new(cx, oid, facts)?.map_or(Aimed::Void, |target| look_ahead(cx, target.into())))
    }
}

/// Finds out whether the table's last row is the snapshot's last, if that matters.
pub fn look_ahead(cx: &mut Context, mut target: Box<Target>) -> Aimed {
    let oid = target.id().0;
    let is_later = |(other, it): &(Oid, &TableSnapshot)| {
        *other != oid && !it.request.incremental && it.has_rows_left() && it.has_rows != Some(false)
    };
    if cx.snapshots.get(oid).is_none_or(|snapshot| snapshot.request.incremental) || target.holds_rows() == Some(false) {
        return Aimed::Done(target);
    }
    // From the end, so that the first table that has rows answers for all before it.
    let later: Vec<_> = cx.snapshots.iter().rev().filter(is_later).take(LOOK_AHEAD).collect();
    if later.is_empty() {
        target.set_last();
    }
    if later.is_empty() || later.iter().any(|(_, it)| it.has_rows == Some(true)) {
        return Aimed::Done(target);
    }
    let tables: Vec<_> = later.iter().map(|(oid, it)| (*oid, it.custom_sql(&cx.config.snapshot))).collect();
    let oids = tables.iter().map(|(oid, _)| *oid).collect();
    Aimed::Waiting(Aim::LookingAhead(target, oids, cx.actions.ask(|reply| ReaderRequest::HasRows(tables, reply))))
}
