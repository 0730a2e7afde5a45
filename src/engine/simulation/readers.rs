//! The connections that read chunks.

use std::collections::{BTreeSet, VecDeque};

use rand::Rng;
use rand::rngs::StdRng;

use super::catalog::fingerprint;
use super::database::Database;
use super::world::{Values, World};
use crate::engine::action::{ReaderRequest, RoundSnapshot};
use crate::engine::duty::Duty;
use crate::engine::reply::Answer;
use crate::error::{Cause, Error, Kind, Result};
use crate::model::checkpoint::Bound;
use crate::model::{Lsn, ReadSnapshot};
use crate::snapshot::{Chunks, Piece, RowKey};

struct Round {
    chunks: Chunks,
    cuts: Vec<Bound>,
    /// Above the cursor and in order, once it has its snapshot.
    rows: Vec<Values>,
}

#[derive(Default)]
pub struct Readers {
    pub requests: VecDeque<ReaderRequest>,
    pub pieces: VecDeque<Result<Piece>>,
    /// The snapshot of the connector's own slot, while it can be imported.
    pub export: Option<(Lsn, World)>,
    shared: Option<(Lsn, World)>,
    round: Option<Round>,
}

fn refusal(kind: Kind, sqlstate: &[u8; 5]) -> Error {
    Error::new(kind, "the statement has failed").caused_by(Cause::Sqlstate(*sqlstate))
}

fn through(id: i64) -> Bound {
    Bound::Through(vec![id.to_string()])
}

fn limit(bound: &Bound) -> Option<i64> {
    match bound {
        Bound::Start => Some(i64::MIN),
        Bound::Through(key) => key[0].parse().ok(),
        Bound::End => Some(i64::MAX),
    }
}

fn rows_above(world: &World, chunks: &Chunks) -> Vec<Values> {
    let Some(relation) = world.relations.get(&chunks.selection.table.oid) else { return Vec::new() };
    let rows = relation.rows.values().map(|tuple| relation.shown(&tuple.values));
    let mut rows: Vec<_> = rows.filter(|row| row[0] > limit(&chunks.from)).collect();
    rows.sort();
    rows
}

fn line(row: &Values) -> Vec<u8> {
    let columns: Vec<_> = row.iter().map(|value| value.map_or("\\N".into(), |value| value.to_string())).collect();
    (columns.join("\t") + "\n").into_bytes()
}

fn row_key(chunks: &Chunks, row: &Values) -> RowKey {
    chunks.selection.row_key.iter().map(|&at| row[at].map(|value| value.to_string())).collect()
}

impl Readers {
    /// A request is taken only when the last one's pieces have been.
    pub fn has_work(&self) -> bool {
        !self.requests.is_empty() && self.pieces.len() <= 1
    }

    pub fn step(&mut self, rng: &mut StdRng, database: &mut Database, may_fail: bool) -> Option<Answer> {
        match self.requests.pop_front()? {
            ReaderRequest::ImportSnapshot(reply) => {
                let export = self.export.take().unwrap_or_else(|| database.create_slot());
                return Some(reply.with(Ok(self.shared.insert(export).0)));
            }
            ReaderRequest::HasRows(tables, reply) => {
                let world = self.shared.as_ref().map_or(&database.visible, |(_, world)| world);
                let has_rows = |oid| world.relations.get(oid).is_some_and(|relation| !relation.rows.is_empty());
                return Some(reply.with(Ok(tables.iter().map(|(oid, _)| has_rows(oid)).collect())));
            }
            ReaderRequest::Prepare(chunks, reply) => return Some(reply.with(self.prepare(database, chunks))),
            ReaderRequest::TakeSnapshot(reply) => return Some(reply.with(Ok(self.take_snapshot(database)))),
            ReaderRequest::Find(_, wanted) => {
                let Round { chunks, rows, .. } = self.round.as_ref().expect("a round is open");
                let found = rows.iter().filter(|row| row_key(chunks, row) == wanted);
                self.pieces.extend(found.map(|row| Ok(Piece { lines: line(row), reached: None })));
                self.pieces.push_back(Ok(Piece::default()));
            }
            ReaderRequest::Read(published) => {
                self.read(rng, &published);
                if may_fail && rng.random_ratio(1, 30) {
                    self.pieces.truncate(rng.random_range(0..self.pieces.len()));
                    self.pieces.push_back(Err(refusal(Kind::Transient, b"40P01")));
                }
                database.read_lock = None;
            }
            ReaderRequest::Release | ReaderRequest::Reset => database.read_lock = None,
        }
        None
    }

    fn prepare(&mut self, database: &mut Database, chunks: Chunks) -> Result<Vec<Bound>> {
        let table = &chunks.selection.table;
        if database.is_locked_exclusively(table.oid) {
            return Err(refusal(Kind::Transient, b"55P03"));
        } else if database.visible.relations.get(&table.oid).is_none_or(|it| it.name != table.name.table) {
            return Err(refusal(Kind::Fatal, b"42P01"));
        }
        database.read_lock = Some((table.oid, false));
        let rows = rows_above(self.shared.as_ref().map_or(&database.visible, |(_, world)| world), &chunks);
        let (mut rest, mut cuts) = (&rows[..], Vec::new());
        while cuts.len() < chunks.count && cuts.last() != Some(&Bound::End) {
            let last =
                rest.get(chunks.rows as usize - 1).filter(|_| chunks.selection.key.indexed).and_then(|row| row[0]);
            rest = &rest[rest.partition_point(|row| row[0] <= last)..];
            cuts.push(last.filter(|_| !rest.is_empty()).map_or(Bound::End, through));
        }
        self.round = Some(Round { chunks, cuts: cuts.clone(), rows: Vec::new() });
        Ok(cuts)
    }

    fn take_snapshot(&mut self, database: &mut Database) -> RoundSnapshot {
        let round = self.round.as_mut().expect("a round is prepared");
        let oid = round.chunks.selection.table.oid;
        let (snapshot, high_watermark) = match &self.shared {
            Some((lsn, _)) => (ReadSnapshot::Slot(*lsn), *lsn),
            None if Duty::FlushHighWatermark.is_done() => (ReadSnapshot::Mvcc(database.snapshot()), database.flush()),
            None => (ReadSnapshot::Mvcc(database.snapshot()), database.end),
        };
        let world = self.shared.as_ref().map_or(&database.visible, |(_, world)| world);
        round.rows = rows_above(world, &round.chunks);
        let now = fingerprint(&database.visible, oid);
        let is_outdated = !fingerprint(world, oid).zip(now.as_ref()).is_some_and(|(seen, now)| seen.reads_like(now));
        let is_outdated = is_outdated && Duty::NoticeOutdatedSnapshot.is_done();
        RoundSnapshot { snapshot, high_watermark, fingerprint: now, is_outdated, backend: 1 }
    }

    /// Pieces end anywhere, as full ones do.
    fn read(&mut self, rng: &mut StdRng, published: &BTreeSet<RowKey>) {
        let Round { chunks, cuts, mut rows } = self.round.take().expect("a round is open");
        rows.retain(|row| !(published.contains(&row_key(&chunks, row)) && Duty::LeaveOutPublishedRows.is_done()));
        let mut rows = rows.into_iter().peekable();
        for cut in cuts {
            let (mut lines, mut last) = (Vec::new(), None);
            while let Some(row) = rows.next_if(|row| row[0] <= limit(&cut)) {
                if last.is_some() && rng.random_ratio(1, 3) {
                    let reached = last.filter(|_| !chunks.selection.key.indexed && last != row[0]).map(through);
                    self.pieces.push_back(Ok(Piece { lines: std::mem::take(&mut lines), reached }));
                }
                lines.extend(line(&row));
                last = row[0];
            }
            self.pieces.push_back(Ok(Piece { lines, reached: Some(cut) }));
        }
    }
}
