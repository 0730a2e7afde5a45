//! Seeded interleavings of writers, snapshot rounds, the stream and crashes, around the real [`Scan`].
//!
//! The connector here does what the pipeline does, step by step. Each duty that the pipeline owes
//! the core can be switched off, and a test shows that the topic then goes wrong.

mod database;

use std::collections::VecDeque;
use std::convert::Infallible;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Scan, Verdict};
use crate::model::checkpoint::{Bound, Progress};
use crate::model::{Lsn, Position, Sight};
use database::{Change, Database, Row};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Neglect {
    Nothing,
    SeedAtFirstStart,
    SeedAfterCrash,
    DurableMark,
    /// Images are judged between checking a round's snapshot and opening its window.
    HoldStream,
    /// The awaited transactions are pruned between taking a round's snapshot and checking it.
    HoldPruning,
    CommitOnlyBetweenKeys,
    StoreWindow,
    StorePlaceInTransaction,
}

#[derive(Clone, Copy)]
enum Record {
    Add(Row),
    Remove(Row),
    Clear,
}

/// A round's snapshot and the rows that it reads, before its window is open.
struct Taken {
    sight: Sight,
    rows: Vec<Row>,
    admitted: bool,
}

struct Simulation {
    rng: StdRng,
    neglect: Neglect,
    /// The topic already holds the table, whose key is unique.
    again: bool,
    database: Database,
    topic: Vec<Record>,
    /// What the last Kafka transaction committed: the topic's length, and the offset.
    committed: (usize, Position, Option<Progress>),
    position: Position,
    scan: Option<Scan>,
    taken: Option<Taken>,
    /// Rows still to be published, each followed by the bound that it completes, if any.
    reading: VecDeque<(Option<Row>, Option<Bound>)>,
    mid_chunk: bool,
}

fn within(row: Row, bound: &Bound) -> bool {
    match bound {
        Bound::Through(key) => row.0.is_some_and(|own| own <= key[0].parse().unwrap()),
        other => *other == Bound::End,
    }
}

impl Simulation {
    fn new(seed: u64, neglect: Neglect) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let again = rng.random_ratio(1, 4);
        let mut database = Database::new(&mut rng, again);
        // The table may join the publication under writers whose changes so far are not streamed.
        for _ in 0..if again { 0 } else { rng.random_range(0..3) } {
            database.write(&mut rng);
        }
        database.published = true;
        // A topic that is read again may lack some rows.
        let topic: Vec<_> = database.rows().into_iter().filter(|_| again && rng.random()).map(Record::Add).collect();
        let mut scan = Scan::new(Progress::default(), !again);
        if neglect == Neglect::SeedAtFirstStart {
            scan.seed([]);
        }
        let position = Position { lsn: Lsn(1), ..Position::default() };
        let committed = (topic.len(), position.clone(), Some(Progress::default()));
        Self {
            rng,
            neglect,
            again,
            database,
            topic,
            committed,
            position,
            scan: Some(scan),
            taken: None,
            reading: VecDeque::new(),
            mid_chunk: false,
        }
    }

    fn stream(&mut self) {
        let Some((transaction, changes)) = self.database.streamed(self.position.lsn) else { return };
        let count = (1..).find(|&count| !self.position.has_published(transaction.commit, Lsn(0), count)).unwrap();
        match changes.get(count as usize - 1) {
            None => return self.position.reach(Lsn(transaction.commit.0 + 1)),
            Some(Change::Truncate) => {
                self.topic.push(Record::Clear);
                (self.scan, self.taken, self.reading, self.mid_chunk) = (None, None, VecDeque::new(), false);
            }
            Some(&Change::Row { before, after }) => {
                let judge = |row: Option<Row>| match (row, &mut self.scan) {
                    (Some(row), Some(scan)) => {
                        scan.judge(&transaction, |bound| Ok::<_, Infallible>(within(row, bound))).unwrap()
                    }
                    _ => Verdict::Publish,
                };
                let verdicts = [before, after].map(judge);
                if verdicts.contains(&Verdict::Wait) {
                    return;
                }
                self.topic.extend(before.filter(|_| verdicts[0] == Verdict::Publish).map(Record::Remove));
                self.topic.extend(after.filter(|_| verdicts[1] == Verdict::Publish).map(Record::Add));
            }
        }
        self.position.publish(transaction.commit, Lsn(0), count);
    }

    /// One step of a round: taking its snapshot, checking it, opening the window, or publishing a row.
    fn snapshot(&mut self) {
        let Some(scan) = &mut self.scan else { return };
        if let Some((row, reached)) = self.reading.pop_front() {
            self.topic.extend(row.map(Record::Add));
            self.mid_chunk = reached.is_none();
            return reached.into_iter().for_each(|bound| scan.advance(bound));
        }
        match self.taken.take() {
            None if !scan.is_seeded() && self.rng.random() => scan.seed(self.database.lock_holders()),
            None => {
                self.taken = Some(Taken {
                    sight: Sight::Snapshot(self.database.visibility()),
                    rows: self.database.rows(),
                    admitted: false,
                })
            }
            Some(taken) if !taken.admitted => {
                self.taken = scan.admits(&taken.sight).then_some(Taken { admitted: true, ..taken })
            }
            Some(Taken { sight, rows, .. }) => {
                if self.neglect != Neglect::DurableMark {
                    self.database.flush();
                }
                let mut from = scan.progress.cursor.clone();
                for _ in 0..self.rng.random_range(1..4) {
                    let first = if let Bound::Through(key) = &from { key[0].parse::<u8>().unwrap() + 1 } else { 0 };
                    let last = first + self.rng.random_range(0..if self.again { 8 } else { 3 });
                    let to = if last >= if self.again { 23 } else { 8 } {
                        Bound::End
                    } else {
                        Bound::Through(vec![last.to_string()])
                    };
                    self.reading.extend(
                        rows.iter()
                            .filter(|row| !within(**row, &from) && within(**row, &to))
                            .map(|row| (Some(*row), None)),
                    );
                    self.reading.push_back((None, Some(to.clone())));
                    from = to;
                    if from == Bound::End {
                        break;
                    }
                }
                scan.open(sight, self.database.end_of_log(), from);
            }
        }
    }

    fn settle(&mut self) {
        self.scan.iter_mut().for_each(|scan| scan.pass(self.position.lsn));
        self.scan.take_if(|scan| scan.is_finished());
    }

    fn commit(&mut self) {
        if !self.mid_chunk || self.neglect == Neglect::CommitOnlyBetweenKeys {
            self.committed =
                (self.topic.len(), self.position.clone(), self.scan.as_ref().map(|scan| scan.progress.clone()));
        }
    }

    fn crash(&mut self) {
        let (length, mut position, mut progress) = self.committed.clone();
        position.within.take_if(|_| self.neglect == Neglect::StorePlaceInTransaction);
        progress
            .iter_mut()
            .for_each(|progress| drop(progress.window.take_if(|_| self.neglect == Neglect::StoreWindow)));
        self.topic.truncate(length);
        self.scan = progress.map(|progress| Scan::new(progress, !self.again));
        if let (Some(scan), Neglect::SeedAfterCrash) = (&mut self.scan, self.neglect) {
            scan.seed([]);
        }
        (self.position, self.taken, self.reading, self.mid_chunk) = (position, None, VecDeque::new(), false);
    }

    fn step(&mut self) {
        let (rng, held) = (&mut self.rng, self.taken.is_some());
        match rng.random_range(0..200) {
            0..25 => self.database.write(rng),
            25..42 => self.database.log_commit(rng),
            42..57 => self.database.reveal(rng),
            57..67 => self.database.flush(),
            67..120 if !held || self.neglect == Neglect::HoldStream => self.stream(),
            120..170 => self.snapshot(),
            170..184 => self.commit(),
            184..194 if !held || self.neglect == Neglect::HoldPruning => {
                self.scan.iter_mut().for_each(|scan| scan.prune(&self.database.visibility()))
            }
            194 if !self.mid_chunk => {
                self.reading.clear();
                self.scan.iter_mut().for_each(Scan::abandon);
            }
            195..198 => self.crash(),
            198 => {
                self.database.crash();
                self.crash();
            }
            199 if !held && rng.random_ratio(1, 3) => self.database.truncate(),
            _ => {}
        }
        self.settle();
    }

    fn run(mut self) -> Result<(), &'static str> {
        for _ in 0..self.rng.random_range(50..400) {
            self.step();
        }
        self.database.settle(&mut self.rng);
        for turns in 0.. {
            if self.scan.is_none() && self.position.lsn == self.database.end_of_log() {
                break;
            } else if turns > 5000 {
                return Err("the connector stalled");
            }
            self.snapshot();
            if self.taken.is_none() {
                self.stream();
            }
            self.settle();
        }
        let mut rows = Vec::new();
        for record in self.topic {
            match record {
                Record::Clear => rows.clear(),
                Record::Add(row) | Record::Remove(row) if self.again => rows.retain(|other: &Row| other.0 != row.0),
                Record::Remove(row) => drop(rows.swap_remove(
                    rows.iter().position(|other| *other == row).ok_or("a record removes a row that is not there")?,
                )),
                Record::Add(_) => {}
            }
            if let Record::Add(row) = record {
                rows.push(row);
            }
        }
        rows.sort_by_key(|&(key, value)| (key.is_none(), key, value));
        (rows == self.database.rows()).then_some(()).ok_or("the topic does not fold to the table")
    }
}

const SEEDS: u64 = 6000;

fn first_failure(neglect: Neglect) -> Option<(u64, &'static str)> {
    (0..SEEDS).find_map(|seed| Some((seed, Simulation::new(seed, neglect).run().err()?)))
}

#[test]
fn the_topic_folds_to_the_table_in_every_interleaving() {
    assert_eq!(first_failure(Neglect::Nothing), None);
}

#[test]
fn each_duty_of_the_pipeline_is_needed() {
    use Neglect::*;
    for neglect in [
        SeedAtFirstStart,
        SeedAfterCrash,
        DurableMark,
        HoldStream,
        HoldPruning,
        CommitOnlyBetweenKeys,
        StoreWindow,
        StorePlaceInTransaction,
    ] {
        assert!(first_failure(neglect).is_some(), "no run goes wrong without {neglect:?}");
    }
}
