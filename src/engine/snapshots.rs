//! The table snapshots that are pending, in the order in which they are read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::duty::Duty;
use crate::config;
use crate::model::captured::Request;
use crate::model::checkpoint::{Bound, Key, Progress};
use crate::model::{Lsn, MvccSnapshot, Oid, TableName};
use crate::snapshot::{ChunkKey, CustomSql, RowKey, Selection, SnapshotFilter};

/// Blocking ones go first, then smaller ones, and then they go by name.
type Order = (bool, u64, TableName, Oid);

/// A table of about this size is worth reading together with others.
pub const SMALL_BYTES: u64 = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadAhead {
    Possible,
    /// Its rows may be older than the next MVCC snapshot that prunes its awaited transactions, so none does.
    Held,
    /// It has rounds of its own from here on.
    Over,
}

/// The snapshot of one table, from its request until the stream has passed its last window.
pub struct TableSnapshot {
    pub name: TableName,
    pub request: Request,
    pub filter: SnapshotFilter,
    /// Empty until the first round, unless the offset has a cursor.
    pub key: ChunkKey,
    /// The columns by which a change names its row.
    pub row_key: Vec<String>,
    /// Whether a row may be published twice without harm.
    pub is_upsert: bool,
    /// Its rows are events, so none of its changes may be left to a snapshot.
    pub is_outbox: bool,
    pub has_rows: Option<bool>,
    pub read_ahead: ReadAhead,
    /// The server cannot sort it, so it is read in no order.
    pub is_unsortable: bool,
    /// It waits until the stream is here, so that no older change follows its rows. `None` for the end of the log.
    pub after: Option<Lsn>,
    /// Since when no round of it could start, and why not.
    pub obstacle: Option<(Instant, String)>,
    /// Differs once it has started over.
    pub generation: u64,
    order: Order,
    setbacks: u32,
    retry_at: Option<Instant>,
}

impl TableSnapshot {
    pub fn new(oid: Oid, name: TableName, bytes: u64, request: Request, progress: Progress) -> Self {
        Self {
            order: (!request.blocking, if request.incremental { bytes } else { 0 }, name.clone(), oid),
            filter: SnapshotFilter::new(progress, request.drops_changes),
            key: ChunkKey::default(),
            row_key: Vec::new(),
            is_upsert: false,
            is_outbox: false,
            has_rows: None,
            read_ahead: if bytes <= SMALL_BYTES { ReadAhead::Possible } else { ReadAhead::Over },
            is_unsortable: false,
            after: Some(Lsn(0)),
            obstacle: None,
            generation: 0,
            setbacks: 0,
            retry_at: None,
            name,
            request,
        }
    }

    pub fn has_rows_left(&self) -> bool {
        self.filter.progress.cursor != Bound::End
    }

    /// Whether its rows replace earlier records, and so must follow every change that they include.
    pub fn follows_stream(&self) -> bool {
        !self.request.drops_changes && self.is_upsert
    }

    /// When it may be tried again, if that is still to come.
    pub fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.retry_at.filter(|at| *at > now)
    }

    pub fn is_due(&self, now: Instant, position: Lsn) -> bool {
        self.has_rows_left() && self.retry_at(now).is_none() && self.after.is_none_or(|after| position >= after)
    }

    /// In a blocking signal, Debezium's filter is a whole query.
    pub fn custom_sql(&self, settings: &config::Snapshot) -> CustomSql {
        let is_query = |text: &&String| {
            text.trim_start().get(..7).is_some_and(|start| start.trim_end().eq_ignore_ascii_case("select"))
        };
        let Request { again, incremental, condition, .. } = &self.request;
        let configured = settings.overrides.get(&self.name.to_string()).filter(|_| !(*again && *incremental));
        CustomSql {
            query: condition.as_ref().filter(is_query).or(configured).cloned(),
            condition: condition.as_ref().filter(|text| !is_query(text)).cloned(),
        }
    }

    /// Returns whether the cursor keeps its meaning.
    pub fn set_key(&mut self, key: ChunkKey) -> bool {
        let (progress, signature) = (&mut self.filter.progress, key.signature());
        let from = progress.window.as_ref().map(|window| &window.from);
        let has_bounds = [Some(&progress.cursor), from].into_iter().any(|it| matches!(it, Some(Bound::Through(_))));
        let is_kept = progress.key == signature || !has_bounds;
        progress.key = signature;
        self.key = key;
        is_kept
    }

    /// The same for the key of a selection.
    pub fn select(&mut self, selection: &Selection) -> bool {
        self.name = selection.table.name.clone();
        self.row_key = selection.row_key.iter().map(|&at| selection.table.columns[at].name.clone()).collect();
        self.set_key(selection.key.clone())
    }

    /// Puts it off for up to a second, as after at least `setbacks` in a row. Gives how many there have been.
    pub fn back_off(&mut self, now: Instant, why: &str, setbacks: u32) -> u32 {
        self.obstacle = Some((self.obstacle.as_ref().map_or(now, |(since, _)| *since), why.into()));
        self.setbacks = self.setbacks.max(setbacks) + 1;
        self.retry_at = Some(now + Duration::from_millis(1 << self.setbacks.min(10)));
        self.setbacks
    }
}

/// What the stream must know of the round that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its MVCC snapshot is about to be taken. A change would add a transaction that it may not see, so changes wait.
    Opening,
    /// Its rows wait until the stream has brought the changes that they include.
    CatchingUp,
    Reading,
}

/// What the stream has told the round.
#[derive(Default)]
pub struct Waits {
    /// A change has had to wait for the round's rows.
    pub has_waited: bool,
    /// A change waits for this row alone.
    pub wanted: Option<(Option<Key>, RowKey)>,
    /// The rows that have been published ahead of their chunks, and the last one that was not found.
    pub published: BTreeSet<RowKey>,
    pub missing: Option<RowKey>,
}

#[derive(Default)]
pub struct Snapshots {
    tables: BTreeMap<Oid, TableSnapshot>,
    queue: BTreeSet<Order>,
    /// Those that may have a window.
    windows: BTreeSet<Oid>,
    /// From the offset, until the first catalog scan takes them up.
    stored: BTreeMap<Oid, Progress>,
    generations: u64,
    round: Option<(Oid, Stage)>,
    waits: Waits,
}

impl Snapshots {
    pub fn new(stored: BTreeMap<Oid, Progress>) -> Self {
        Self { stored, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.tables.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// Grows with each snapshot that is added or starts over.
    pub fn generation(&self) -> u64 {
        self.generations
    }

    #[inline]
    pub fn get(&self, oid: Oid) -> Option<&TableSnapshot> {
        self.tables.get(&oid)
    }

    pub fn get_mut(&mut self, oid: Oid) -> Option<&mut TableSnapshot> {
        self.tables.get_mut(&oid)
    }

    /// In the order of reading.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Oid, &TableSnapshot)> {
        self.queue.iter().filter_map(|(.., oid)| Some((*oid, self.tables.get(oid)?)))
    }

    /// The same, from this table on.
    pub fn from(&self, oid: Oid) -> impl Iterator<Item = (Oid, &TableSnapshot)> {
        let queue = self.get(oid).into_iter().flat_map(|first| self.queue.range(&first.order..));
        queue.filter_map(|(.., oid)| Some((*oid, self.tables.get(oid)?)))
    }

    pub fn has_rows_left(&self) -> bool {
        self.tables.values().any(TableSnapshot::has_rows_left)
    }

    /// Those whose window the stream has yet to pass.
    pub fn with_windows(&self) -> impl Iterator<Item = &TableSnapshot> {
        self.windows.iter().filter_map(|oid| self.tables.get(oid)).filter(|it| it.filter.progress.window.is_some())
    }

    pub fn has_stored(&self, oid: Oid) -> bool {
        self.stored.contains_key(&oid)
    }

    pub fn take_stored(&mut self, oid: Oid) -> Option<Progress> {
        self.stored.remove(&oid)
    }

    pub fn clear_stored(&mut self) {
        self.stored.clear();
    }

    /// For the offset. Those that have not begun are left out.
    pub fn progress(&self) -> BTreeMap<Oid, Progress> {
        let has_begun = |it: &Progress| {
            it.cursor != Bound::Start || it.unordered_rows_sent || it.window.is_some() || it.blocks.is_some()
        };
        let begun = self.tables.iter().filter(|(_, snapshot)| has_begun(&snapshot.filter.progress));
        begun.map(|(oid, snapshot)| (*oid, snapshot.filter.progress.clone())).collect()
    }

    pub fn insert(&mut self, oid: Oid, mut snapshot: TableSnapshot) {
        self.remove(oid);
        self.generations += 1;
        snapshot.generation = self.generations;
        self.queue.insert(snapshot.order.clone());
        self.windows.insert(oid);
        self.tables.insert(oid, snapshot);
    }

    pub fn remove(&mut self, oid: Oid) -> Option<TableSnapshot> {
        let snapshot = self.tables.remove(&oid)?;
        self.queue.remove(&snapshot.order);
        self.round.take_if(|(target, _)| *target == oid);
        Some(snapshot)
    }

    /// Has the table read from its start.
    pub fn reset(&mut self, oid: Oid, drops_changes: bool) -> Option<&TableSnapshot> {
        let mut snapshot = self.remove(oid)?;
        snapshot.request.drops_changes = drops_changes;
        let progress = Progress { key: snapshot.key.signature(), ..Progress::default() };
        snapshot.filter = SnapshotFilter::new(progress, drops_changes);
        snapshot.read_ahead = ReadAhead::Over;
        self.insert(oid, snapshot);
        self.get(oid)
    }

    /// Drops the windows that the stream has passed, and gives the snapshots that are then complete.
    pub fn pass(&mut self, position: Lsn) -> Vec<Oid> {
        let mut complete = Vec::new();
        self.windows.retain(|oid| {
            let Some(TableSnapshot { filter, .. }) = self.tables.get_mut(oid) else { return false };
            filter.pass(position);
            complete.extend(filter.is_finished().then_some(*oid));
            filter.progress.window.is_some()
        });
        complete
    }

    /// Forgets the awaited transactions that `now` sees. A round that is opening may have an older MVCC snapshot,
    /// so its table keeps them.
    pub fn prune(&mut self, now: &MvccSnapshot) {
        for (oid, snapshot) in &mut self.tables {
            let is_held = snapshot.read_ahead == ReadAhead::Held && Duty::KeepAwaitedForReadAhead.is_done();
            if self.round != Some((*oid, Stage::Opening)) && !is_held {
                snapshot.filter.prune(now);
            }
        }
    }

    #[inline]
    pub fn stage(&self, oid: Oid) -> Option<Stage> {
        self.round.filter(|(target, _)| *target == oid).map(|(_, stage)| stage)
    }

    pub fn in_round(&self) -> Option<&TableSnapshot> {
        self.get(self.round?.0)
    }

    pub fn set_stage(&mut self, oid: Oid, stage: Stage) {
        self.round = Some((oid, stage));
    }

    /// The table's filter has opened its window.
    pub fn begin_round(&mut self, oid: Oid, stage: Stage) {
        self.set_stage(oid, stage);
        self.windows.insert(oid);
        self.waits = Waits::default();
        if let Some(snapshot) = self.tables.get_mut(&oid) {
            snapshot.setbacks = 0;
            snapshot.retry_at = None;
            snapshot.obstacle = None;
        }
    }

    /// What it has not read is left for a later round.
    pub fn end_round(&mut self) {
        if let Some(snapshot) = self.round.take().and_then(|(oid, _)| self.tables.get_mut(&oid)) {
            snapshot.filter.abandon();
        }
    }

    pub fn waits(&mut self) -> &mut Waits {
        &mut self.waits
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ReadSnapshot;

    fn add(snapshots: &mut Snapshots, oid: Oid, bytes: u64, blocking: bool) {
        let request = Request { drops_changes: true, incremental: !blocking, blocking, ..Request::default() };
        snapshots.insert(oid, TableSnapshot::new(oid, TableName::default(), bytes, request, Progress::default()));
    }

    #[test]
    fn blocking_snapshots_go_first_and_then_small_tables() {
        let mut snapshots = Snapshots::default();
        for (oid, bytes, blocking) in [(1, 90, false), (2, 10, false), (3, 99, true), (1, 50, false)] {
            add(&mut snapshots, oid, bytes, blocking);
        }
        assert_eq!(snapshots.iter().map(|(oid, _)| oid).collect::<Vec<_>>(), [3, 2, 1]);
    }

    #[test]
    fn a_round_that_is_opening_keeps_the_transactions_that_it_must_see() {
        let mut snapshots = Snapshots::default();
        for oid in [1, 2] {
            add(&mut snapshots, oid, 0, false);
            snapshots.get_mut(oid).unwrap().filter.await_transaction(5);
        }
        snapshots.set_stage(1, Stage::Opening);
        snapshots.prune(&"9:9:".parse().unwrap());
        assert_eq!([1, 2].map(|oid| snapshots.get(oid).unwrap().filter.is_awaiting()), [true, false]);
    }

    #[test]
    fn a_snapshot_is_complete_once_the_stream_has_passed_its_last_window() {
        let mut snapshots = Snapshots::default();
        add(&mut snapshots, 1, 0, false);
        assert!(snapshots.pass(Lsn(0)).is_empty());
        snapshots.get_mut(1).unwrap().filter.open(ReadSnapshot::Slot(Lsn(9)), Lsn(9), Bound::End);
        snapshots.begin_round(1, Stage::Reading);
        snapshots.get_mut(1).unwrap().filter.advance(Bound::End);
        assert_eq!([8, 9].map(|lsn| snapshots.pass(Lsn(lsn))), [vec![], vec![1]]);
    }

    #[test]
    fn starting_over_ends_the_round_and_its_generation() {
        let mut snapshots = Snapshots::default();
        add(&mut snapshots, 1, 0, false);
        snapshots.begin_round(1, Stage::Reading);
        let generation = snapshots.get(1).unwrap().generation;
        assert_ne!(snapshots.reset(1, false).unwrap().generation, generation);
        assert_eq!(snapshots.stage(1), None);
    }
}
