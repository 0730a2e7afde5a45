//! A PostgreSQL server. A commit is logged, flushed and made visible in three steps, of which the last two may come in
//! either order.

use std::collections::BTreeSet;

use super::pgoutput::{self, Change};
use super::world::{Relation, Statement, World};
use crate::model::{Lsn, MvccSnapshot, Oid, Xid};

/// The size of every record in the log.
pub const RECORD: u64 = 8;

#[derive(Default)]
pub struct Transaction {
    pub xid: u32,
    statements: Vec<(Oid, Statement)>,
    /// What the publication sends of it.
    pub changes: Vec<Change>,
    /// Where its commit record starts.
    pub commit: Option<Lsn>,
    pub is_visible: bool,
    /// Rows and keys, each with its table.
    locked: BTreeSet<(Oid, i64)>,
}

impl Transaction {
    fn writes_to(&self, oid: Oid) -> bool {
        self.locked.iter().any(|(table, _)| *table == oid)
    }

    fn alters(&self, oid: Oid) -> bool {
        self.statements.iter().any(|(table, it)| *table == oid && !matches!(it, Statement::Write(..)))
    }

    fn excludes_others_from(&self, oid: Oid) -> bool {
        self.statements
            .iter()
            .any(|(table, it)| *table == oid && !matches!(it, Statement::Write(..) | Statement::Publish(_)))
    }

    fn apply_to(&self, world: &mut World) {
        self.statements.iter().for_each(|(oid, statement)| world.apply(self.xid, *oid, statement));
    }
}

pub struct SlotSnapshot {
    pub lsn: Lsn,
    pub xmin: Xid,
    pub world: World,
}

pub struct Database {
    pub open: Vec<Transaction>,
    /// In the order of their commits.
    pub log: Vec<Transaction>,
    pub visible: World,
    pub end: Lsn,
    pub flushed: Lsn,
    next_xid: u32,
    /// No commit is visible before an earlier `ALTER PUBLICATION`. If one is, its table may be marked.
    shows_publication_first: bool,
    /// The table that a snapshot's reader has locked, and whether DDL has had to wait for that.
    pub read_lock: Option<(Oid, bool)>,
}

impl Database {
    pub fn new(shows_publication_first: bool) -> Self {
        let (open, log, visible) = Default::default();
        Self {
            open,
            log,
            visible,
            end: Lsn(RECORD),
            flushed: Lsn(RECORD),
            next_xid: 100,
            shows_publication_first,
            read_lock: None,
        }
    }

    fn append(&mut self) -> Lsn {
        self.end.0 += RECORD;
        Lsn(self.end.0 - RECORD)
    }

    /// Those that hold their locks.
    fn running(&self) -> impl Iterator<Item = &Transaction> {
        self.log.iter().filter(|it| !it.is_visible).chain(&self.open)
    }

    pub fn snapshot(&self) -> MvccSnapshot {
        let mut running: Vec<_> = self.running().map(|it| Xid(it.xid.into())).collect();
        running.sort_unstable();
        MvccSnapshot { xmax: Xid(self.next_xid.into()), running }
    }

    pub fn writers(&self) -> Vec<(Oid, u32)> {
        self.running().flat_map(|it| it.locked.iter().map(|(oid, _)| (*oid, it.xid))).collect()
    }

    pub fn is_locked_exclusively(&self, oid: Oid) -> bool {
        self.running().any(|it| it.excludes_others_from(oid))
    }

    /// Whether any transaction that has not ended gives a table this name.
    pub fn is_name_in_flux(&self, name: &str) -> bool {
        self.running().any(|it| it.statements.iter().any(|(_, statement)| statement.new_name() == Some(name)))
    }

    pub fn has_had_one_table(&self, name: &str) -> bool {
        let statements = self.log.iter().flat_map(|it| &it.statements);
        statements.filter(|(_, statement)| statement.new_name() == Some(name)).count() == 1
    }

    /// A new slot waits for the transactions that are running.
    pub fn create_slot(&mut self) -> SlotSnapshot {
        self.finish_all();
        SlotSnapshot { lsn: self.end, xmin: self.snapshot().xmin(), world: self.visible.clone() }
    }

    /// The table as an open transaction sees it.
    pub fn view(&self, at: usize, oid: Oid) -> Option<Relation> {
        let relations = self.visible.relations.get(&oid).map(|it| (oid, it.clone())).into_iter().collect();
        let (mut world, transaction) = (World { relations, ..World::default() }, &self.open[at]);
        let own = transaction.statements.iter().filter(|(table, _)| *table == oid);
        own.for_each(|(_, statement)| world.apply(transaction.xid, oid, statement));
        world.relations.remove(&oid)
    }

    pub fn begin(&mut self) -> usize {
        self.open.push(Transaction { xid: self.next_xid, ..Transaction::default() });
        self.next_xid += 1;
        self.open.len() - 1
    }

    /// Does nothing if it would have to wait for a lock. Returns whether it has run.
    pub fn execute(&mut self, at: usize, oid: Oid, statement: Statement) -> bool {
        let (xid, relation) = (self.open[at].xid, self.view(at, oid));
        let mut locks = Vec::new();
        if let (Statement::Write(row, values), Some(relation)) = (&statement, &relation) {
            let images = relation.rows.get(row).map(|old| &old.values).into_iter().chain(values);
            let keys = images.filter(|_| relation.layout.has_key).filter_map(|values| values[0]);
            locks = keys.chain([-i64::from(*row)]).map(|lock| (oid, lock)).collect();
        }
        let is_in_the_way = |other: &Transaction| match statement {
            Statement::Write(..) => other.excludes_others_from(oid) || locks.iter().any(|it| other.locked.contains(it)),
            Statement::Publish(_) | Statement::OnlyInserts(_) => other.alters(oid),
            _ => other.alters(oid) || other.writes_to(oid),
        };
        if self.running().any(|other| other.xid != xid && is_in_the_way(other)) {
            return false;
        }
        if let Some((_, is_waited_for)) = self.read_lock.as_mut().filter(|(table, _)| *table == oid)
            && !matches!(statement, Statement::Write(..) | Statement::Publish(_))
        {
            *is_waited_for = true;
            return false;
        }
        let lsn = self.append();
        let change = relation
            .filter(|it| self.is_published(at, oid, it, &statement))
            .and_then(|it| pgoutput::change(lsn, oid, &it, &statement));
        tracing::debug!("{xid} at {lsn}: {statement:?} on {oid}, published: {}", change.is_some());
        let transaction = &mut self.open[at];
        transaction.changes.extend(change);
        transaction.locked.extend(locks);
        transaction.statements.push((oid, statement));
        true
    }

    /// Decoding goes by the commits in the log, visible or not.
    fn is_published(&self, at: usize, oid: Oid, relation: &Relation, statement: &Statement) -> bool {
        let (mut is_listed, mut has_only_inserts) = (relation.listing.is_some(), self.visible.has_only_inserts);
        for edit in self.log.iter().filter(|it| !it.is_visible).chain([&self.open[at]]).flat_map(|it| &it.statements) {
            match edit {
                (table, Statement::Publish(entry)) if *table == oid => is_listed = entry.is_some(),
                (_, Statement::OnlyInserts(is_set)) => has_only_inserts = *is_set,
                _ => {}
            }
        }
        let has_old_row = matches!(statement, Statement::Write(row, _) if relation.rows.contains_key(row));
        is_listed && !(has_only_inserts && has_old_row)
    }

    pub fn commit(&mut self, at: usize) {
        let transaction = Transaction { commit: Some(self.append()), ..self.open.remove(at) };
        tracing::debug!("{} commits at {:?}", transaction.xid, transaction.commit);
        self.log.push(transaction);
    }

    pub fn roll_back(&mut self, at: usize) {
        self.open.remove(at);
    }

    pub fn make_visible(&mut self, at: usize) {
        let edits_publication = |it: &Transaction| it.statements.iter().any(|(_, it)| it.edits_publication());
        let is_overtaken = |it: &Transaction| !it.is_visible && edits_publication(it);
        while let Some(earlier) = self.log[..at].iter().position(is_overtaken).filter(|_| self.shows_publication_first)
        {
            self.make_visible(earlier);
        }
        if !std::mem::replace(&mut self.log[at].is_visible, true) {
            tracing::debug!("{} is visible", self.log[at].xid);
            self.log[at].apply_to(&mut self.visible);
        }
    }

    /// Makes every commit that is visible now durable, and gives a position beyond them all.
    pub fn flush(&mut self) -> Lsn {
        self.flushed = self.end;
        self.end
    }

    /// Commits one of pgwake's own logical messages, and gives the end of its transaction.
    pub fn emit(&mut self, content: &str) -> Lsn {
        let (at, lsn) = (self.begin(), self.append());
        self.open[at].changes.push(pgoutput::message(lsn, content));
        self.commit(at);
        self.make_visible(self.log.len() - 1);
        self.flush()
    }

    pub fn finish_all(&mut self) {
        while !self.open.is_empty() {
            self.commit(0);
        }
        (0..self.log.len()).for_each(|at| self.make_visible(at));
        self.flush();
    }

    /// Loses what was not flushed, even if it was visible.
    pub fn crash(&mut self) {
        self.open.clear();
        self.log.retain(|it| it.commit < Some(self.flushed));
        self.end = self.flushed;
        self.visible = World::default();
        self.log.iter_mut().for_each(|it| it.is_visible = false);
        self.finish_all();
    }
}
