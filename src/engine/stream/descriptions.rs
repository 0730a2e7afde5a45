//! Describing the tables of a block's later Relation messages together, while the stream waits for one anyway.
//!
//! A description must not be older than its change, so it serves only the transactions that were visible when it was read.

use std::collections::{BTreeMap, BTreeSet};

use super::blocked::{Attempt, Blocked};
use crate::engine::action::{Query, RelationFacts};
use crate::engine::context::Context;
use crate::engine::reply::Awaited;
use crate::model::{MvccSnapshot, Oid, Table};
use crate::wire::pgoutput::{self, Relation};
use crate::wire::stream::{self, Frame};

const MOST_TABLES: usize = 256;

#[derive(Default)]
pub struct Descriptions {
    asked: Option<Awaited<(MvccSnapshot, Vec<Table>)>>,
    /// Those of the question that are still wanted.
    awaited: BTreeSet<Oid>,
    snapshot: MvccSnapshot,
    tables: BTreeMap<Oid, Table>,
}

impl Descriptions {
    pub fn ask(&mut self, cx: &mut Context, mut frames: &[u8]) {
        let mut oids = BTreeSet::new();
        while let (Ok((frame, length)), true) = (stream::frame(frames), oids.len() < MOST_TABLES) {
            frames = &frames[length..];
            if let Frame::Data { message, .. } = frame {
                // A partitioned table costs as much as all its partitions.
                let is_plain = |oid: &Oid| cx.tables.captured(*oid).is_some_and(|state| state.has_leaf(*oid));
                oids.extend(pgoutput::described(message).filter(is_plain));
            }
        }
        self.take_answer();
        if self.asked.is_none() && oids.iter().any(|oid| !self.tables.contains_key(oid)) {
            self.asked = Some(cx.actions.ask(|reply| Query::Descriptions(oids.iter().copied().collect(), reply)));
            self.awaited = oids;
        }
    }

    /// If the query has failed, each table's own will say why.
    fn take_answer(&mut self) {
        if let Some(answer) = Awaited::take_from(&mut self.asked) {
            let ((snapshot, tables), awaited) = (answer.unwrap_or_default(), std::mem::take(&mut self.awaited));
            self.snapshot = snapshot;
            self.tables = tables.into_iter().filter(|it| awaited.contains(&it.oid)).map(|it| (it.oid, it)).collect();
        }
    }

    pub fn forget(&mut self, oid: Oid) {
        self.awaited.remove(&oid);
        self.tables.remove(&oid);
    }

    /// `None` if the table must be described on its own.
    pub fn take(&mut self, relation: &Relation, xid: u32) -> Attempt<Option<RelationFacts>> {
        self.take_answer();
        if self.awaited.contains(&relation.oid) {
            return Err(Blocked::Description.into());
        }
        let Some(table) = self.tables.remove(&relation.oid).filter(|_| self.snapshot.sees(xid)) else {
            return Ok(None);
        };
        let types: BTreeMap<_, _> = table.columns.iter().map(|column| (column.type_oid, column.ty.clone())).collect();
        let has_types = relation.columns.iter().all(|column| types.contains_key(&column.type_oid));
        Ok(has_types.then(|| RelationFacts { today: Some(table), types, beneath: BTreeMap::new() }))
    }
}
