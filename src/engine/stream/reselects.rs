//! The present values of one table's rows, for changes that lack them. The rest of the block is asked for at once.
//!
//! If a value is newer than its change, the change that made it is still to come. It must not be older, so values serve
//! only the transactions that were visible when they were read.

use std::collections::VecDeque;

use super::blocked::{Attempt, Blocked, Visibility};
use crate::engine::action::{Query, Reselected};
use crate::engine::context::Context;
use crate::engine::reply::Awaited;
use crate::error::Result;
use crate::model::{MvccSnapshot, Oid, Row, Span, Table};
use crate::wire::pgoutput::{self, Message, Tuples};
use crate::wire::stream::{self, Frame};

const MOST_ROWS: usize = 128;

type Identity = Vec<String>;
/// `None` if the row no longer exists.
type Values = Option<Vec<Option<String>>>;

/// What one change lacks.
pub struct Wanted<'a> {
    pub row: Row<'a>,
    pub columns: &'a [usize],
    pub xid: u32,
    /// The rest of the block, this change included.
    pub ahead: &'a [u8],
}

#[derive(Default)]
pub struct Reselects {
    columns: Vec<usize>,
    asked: Option<(Vec<Identity>, Awaited<Reselected>)>,
    asked_for: u32,
    snapshot: Option<MvccSnapshot>,
    /// In the order of their changes.
    rows: VecDeque<(Identity, Values)>,
    /// How many values of the last query have been used. The next asks for twice as many.
    used: usize,
}

fn identity(table: &Table, row: &Row<'_>) -> Option<Identity> {
    let columns = table.columns.iter().enumerate().filter(|(_, column)| column.in_identity);
    columns.map(|(at, _)| row.string(at)).collect::<Option<Vec<_>>>().filter(|identity| !identity.is_empty())
}

impl Reselects {
    /// The inner error is the query's.
    pub fn get(
        &mut self,
        cx: &mut Context,
        visibility: &mut Visibility,
        table: &Table,
        wanted: Wanted<'_>,
    ) -> Attempt<Result<Values>> {
        let Some(own) = identity(table, &wanted.row) else { return Ok(Ok(None)) };
        let is_other = |(identities, _): &(Vec<Identity>, _)| identities[0] != own || self.asked_for != wanted.xid;
        if self.columns != wanted.columns || self.asked.as_ref().is_some_and(is_other) {
            *self = Self { columns: wanted.columns.into(), ..Self::default() };
        }
        if let Some((identities, answer)) = self.asked.take_if(|(_, answer)| answer.is_answered()) {
            let (snapshot, values) = match answer.take().ok_or(Blocked::Reselect)? {
                Ok(answer) => answer,
                Err(error) => return Ok(Err(error)),
            };
            self.rows = identities.into_iter().zip(values).collect();
            self.snapshot = Some(snapshot);
            self.used = 1;
            return Ok(Ok(self.rows.pop_front().and_then(|(_, values)| values)));
        }
        let is_seen = self.snapshot.as_ref().is_some_and(|snapshot| snapshot.sees(wanted.xid));
        if let Some(at) = self.rows.iter().position(|(other, _)| *other == own).filter(|_| is_seen) {
            self.used += 1;
            return Ok(Ok(self.rows.drain(..=at).next_back().and_then(|(_, values)| values)));
        }
        if !is_seen {
            visibility.require(cx, wanted.xid)?;
        }
        if self.asked.is_none() {
            let mut identities = vec![own];
            identities.extend(identities_ahead(table, &wanted, (self.used * 2).clamp(1, MOST_ROWS) - 1));
            let (table, columns) = (table.clone().into(), wanted.columns.into());
            let ask = |reply| Query::Reselect { table, identities: identities.clone(), columns, reply };
            let answer = cx.actions.ask(ask);
            self.asked = Some((identities, answer));
            self.asked_for = wanted.xid;
            self.rows.clear();
        }
        Err(Blocked::Reselect.into())
    }

    pub fn holds_values(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn drop_values(&mut self) {
        self.rows.clear();
    }
}

/// Of the table's later changes in the block that lack the same columns.
fn identities_ahead(table: &Table, wanted: &Wanted<'_>, most: usize) -> Vec<Identity> {
    let (mut frames, mut tuples, mut found, oid): (_, _, _, Oid) =
        (wanted.ahead, Tuples::default(), Vec::new(), table.oid);
    frames = &frames[stream::frame(frames).map_or(frames.len(), |(_, length)| length)..];
    while let (Ok((frame, length)), true) = (stream::frame(frames), found.len() < most) {
        frames = &frames[length..];
        let Frame::Data { message: bytes, .. } = frame else { continue };
        match pgoutput::parse(bytes, &mut tuples) {
            Ok(Message::Change(other, _))
                if other == oid && wanted.columns.iter().all(|at| tuples.new.get(*at) == Some(&Span::Unchanged)) =>
            {
                found.extend(identity(table, &Row { bytes, spans: &tuples.new }));
            }
            Ok(Message::Relation(relation)) if relation.oid == oid => break,
            _ => {}
        }
    }
    found
}
