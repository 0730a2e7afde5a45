//! The sessions that write to the tables and migrate them.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::database::Database;
use super::world::{EXCLUDED, Layout, Relation, Statement};
use crate::model::Oid;

/// The publication's entry, and its writer, if it is for all tables.
const ALL_TABLES: (Oid, u32) = (50, 50);
const NAMES: [&str; 5] = ["t0", "t1", "t2", "t3", EXCLUDED];
const COLUMNS: [&str; 3] = ["a", "b", "c"];
const KEYS: i64 = 12;

/// Any other may make a table diverge. So may a truncate, unless it is published.
pub const HARMLESS: [Migration; 4] =
    [Migration::AddColumn, Migration::VacuumFull, Migration::Publish, Migration::Create];
pub const HARMFUL: [Migration; 8] = [
    Migration::OnlyInserts,
    Migration::Unpublish,
    Migration::AddDefault,
    Migration::DropColumn,
    Migration::RenameColumn,
    Migration::Rewrite,
    Migration::Rename,
    Migration::Drop,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    Create,
    AddColumn,
    VacuumFull,
    Publish,
    Truncate,
    /// Or put it back, if it is outside the publication.
    Unpublish,
    /// Or have all operations published again.
    OnlyInserts,
    AddDefault,
    DropColumn,
    RenameColumn,
    Rewrite,
    Rename,
    Drop,
}

pub struct Application {
    migrations: Vec<Migration>,
    publishes_all: bool,
    has_long_transactions: bool,
    /// The last oid, row and version.
    counter: u32,
    /// Tables that no visible catalog may have yet.
    created: Vec<Oid>,
}

impl Application {
    pub fn new(migrations: Vec<Migration>, publishes_all: bool, has_long_transactions: bool) -> Self {
        Self { migrations, publishes_all, has_long_transactions, counter: 1000, created: Vec::new() }
    }

    fn next(&mut self) -> u32 {
        self.counter += 2;
        self.counter
    }

    /// A few tables with rows, most of them published.
    pub fn prepare(&mut self, rng: &mut StdRng, database: &mut Database) {
        let at = database.begin();
        for (number, name) in NAMES.iter().enumerate().take(rng.random_range(1..=3)) {
            let oid = self.create(rng, database, at, name);
            if !self.publishes_all && (number == 0 || self.migrations.is_empty() || rng.random()) {
                database.execute(at, oid, Statement::Publish(Some(self.next())));
            }
            (0..rng.random_range(0..16)).for_each(|_| self.write(rng, database, at, oid));
        }
        database.finish_all();
    }

    /// One step of one session.
    pub fn step(&mut self, rng: &mut StdRng, database: &mut Database) {
        let at = rng.random_range(0..3);
        let at = if at < database.open.len() { at } else { database.begin() };
        let oid = *self.created.choose(rng).expect("there is a first table");
        match rng.random_range(0..100) {
            // The oldest transaction of some runs stays open through whole snapshots and repairs.
            0..33 if at == 0 && self.has_long_transactions && rng.random_ratio(9, 10) => {}
            0..30 => database.commit(at),
            30..33 => database.roll_back(at),
            33..41 if !self.migrations.is_empty() => {
                // DDL mostly comes in a short transaction of its own.
                let at = if rng.random_ratio(3, 4) { database.begin() } else { at };
                self.migrate(rng, database, at, oid);
                if rng.random_ratio(3, 4) {
                    database.commit(at);
                }
            }
            _ => self.write(rng, database, at, oid),
        }
    }

    pub fn write_and_commit(&mut self, rng: &mut StdRng, database: &mut Database) {
        let at = database.begin();
        self.created.clone().into_iter().for_each(|oid| self.write(rng, database, at, oid));
        database.commit(at);
    }

    fn create(&mut self, rng: &mut StdRng, database: &mut Database, at: usize, name: &str) -> Oid {
        let (oid, has_key) = (self.next(), rng.random_ratio(3, 5));
        let layout = Layout { has_key, is_indexed: has_key || rng.random(), has_own_order: rng.random_ratio(1, 4) };
        database.execute(at, oid, Statement::Create(name.into(), layout, self.publishes_all.then_some(ALL_TABLES)));
        self.created.push(oid);
        oid
    }

    fn write(&mut self, rng: &mut StdRng, database: &mut Database, at: usize, oid: Oid) {
        let Some(relation) = database.view(at, oid) else { return };
        let (old, id) =
            (relation.rows.iter().choose(rng).filter(|_| rng.random_ratio(3, 5)), rng.random_range(0..KEYS));
        let is_taken = relation.layout.has_key && relation.rows.values().any(|tuple| tuple.values[0] == Some(id));
        let mut values = old.map_or_else(|| vec![None; relation.attributes.len()], |(_, old)| old.values.clone());
        if !is_taken && (old.is_none() || rng.random_ratio(1, 4)) {
            values[0] = Some(id);
        }
        // A table without a key gets identical rows too.
        if relation.layout.has_key || rng.random() {
            values[1..].fill(Some(self.next().into()));
        }
        let statement = match old {
            Some((row, _)) => Statement::Write(*row, rng.random_ratio(2, 3).then_some(values)),
            None if is_taken => return,
            None => Statement::Write(self.next(), Some(values)),
        };
        database.execute(at, oid, statement);
    }

    fn migrate(&mut self, rng: &mut StdRng, database: &mut Database, at: usize, oid: Oid) {
        let migration = *self.migrations.choose(rng).expect("there are migrations");
        if migration == Migration::OnlyInserts {
            database.execute(at, 0, Statement::OnlyInserts(rng.random_ratio(1, 3)));
            return;
        }
        let in_use = |name: &str| {
            let has_it = |oid: &Oid| database.view(at, *oid).is_some_and(|it| it.name == name);
            self.created.iter().any(has_it) || database.is_name_in_flux(name)
        };
        let free_name = NAMES.into_iter().filter(|name| !in_use(name)).choose(rng);
        let Some(relation) = database.view(at, oid).filter(|_| migration != Migration::Create) else {
            free_name.into_iter().for_each(|name| _ = self.create(rng, database, at, name));
            return;
        };
        let statement = match migration {
            Migration::Publish | Migration::Unpublish if relation.listing.is_none() => {
                Some(Statement::Publish(Some(self.next())))
            }
            Migration::Publish | Migration::Create | Migration::OnlyInserts => None,
            Migration::Unpublish => (!self.publishes_all).then_some(Statement::Publish(None)),
            Migration::AddColumn => free_column(rng, &relation).map(|name| Statement::AddColumn(name, None)),
            Migration::AddDefault => free_column(rng, &relation).map(|name| Statement::AddColumn(name, Some(7))),
            Migration::DropColumn => extra_column(rng, &relation).map(Statement::DropColumn),
            Migration::RenameColumn => extra_column(rng, &relation)
                .zip(free_column(rng, &relation))
                .map(|(at, to)| Statement::RenameColumn(at, to)),
            Migration::Rewrite => extra_column(rng, &relation).map(|at| Statement::Rewrite(self.next(), at)),
            Migration::VacuumFull => Some(Statement::VacuumFull(self.next())),
            Migration::Truncate => Some(Statement::Truncate(self.next())),
            Migration::Rename => free_name.map(|name| Statement::Rename(name.into())),
            Migration::Drop => Some(Statement::Drop),
        };
        statement.into_iter().for_each(|statement| _ = database.execute(at, oid, statement));
    }
}

fn free_column(rng: &mut StdRng, relation: &Relation) -> Option<String> {
    COLUMNS.into_iter().filter(|free| relation.columns().all(|(_, name)| name != free)).choose(rng).map(String::from)
}

fn extra_column(rng: &mut StdRng, relation: &Relation) -> Option<usize> {
    relation.columns().skip(2).map(|(at, _)| at).choose(rng)
}
