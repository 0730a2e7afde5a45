//! The steps without which a row would be lost or doubled, each only in some rare order of events.
//!
//! The simulation leaves them out one at a time, to show that it gets to those orders. Outside of tests nothing can.

use crate::model::captured::Divergence;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// A table's changes wait while a round takes its MVCC snapshot.
    HoldChanges,
    /// They also wait until the commits that the stream has brought are visible.
    PauseStream,
    CommitOnlyBetweenChunks,
    /// The rows of a second snapshot follow the changes that they include.
    CatchUp,
    /// So do those that are read under a temporary slot's snapshot.
    ReachSlot,
    /// The next round sees a change that has passed its row's `r` event.
    AwaitEarlyChange,
    /// What a Relation message tells of a time between two catalog scans marks the table.
    MindRelations,
    /// A table that takes the name of another is marked.
    MindNames,
    /// What makes up for a time outside the publication waits for the transactions that wrote in that time.
    AwaitUnpublishedWriters,
    /// A comparison does not clear what has diverged since it began.
    VoidComparison,
    /// A repair leaves out the keys that have changed since it began.
    WatchKeys,
    /// A table that has diverged in this way is marked.
    Mark(Divergence),
    /// Where the catalog leaves a doubt, the table is compared with its topic.
    Compare,
    /// The stream has a table scanned only once its transaction is visible.
    AwaitVisibility,
    /// A new table is read, unless the stream has carried it from its creation on.
    ReadNewTables,
    /// That holds under `no_data` too.
    ReadYoungTables,
    /// A table that was read ahead keeps the transactions that it awaits.
    KeepAwaitedForReadAhead,
    /// Its rows are not published once a catalog scan has found it changed.
    CheckReadAhead,
    /// A table that has lost the slot's snapshot in the middle of its blocks goes on as upserts.
    LeaveBlocks,
    /// It then leaves out no row that has been moved to other files.
    CompareFiles,
    /// The driver's own duties.
    #[cfg(test)]
    NoticeOutdatedSnapshot,
    #[cfg(test)]
    AwaitWriters,
    #[cfg(test)]
    FlushHighWatermark,
    #[cfg(test)]
    LeaveOutPublishedRows,
    #[cfg(test)]
    StoreWindow,
    #[cfg(test)]
    StorePlaceInTransaction,
    #[cfg(test)]
    LeaveOutDebeziumsRecords,
}

#[cfg(not(test))]
impl Duty {
    pub const fn is_done(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local!(static NEGLECTED: std::cell::Cell<Option<Duty>> = const { std::cell::Cell::new(None) });

#[cfg(test)]
impl Duty {
    /// Each with a seed that goes wrong without it. `HoldChanges`, `PauseStream` and `AwaitEarlyChange` have tests of their own.
    pub const WITH_SEEDS: [(Self, u64); 33] = [
        (Self::KeepAwaitedForReadAhead, 14),
        (Self::CheckReadAhead, 4974),
        (Self::LeaveBlocks, 925),
        (Self::CompareFiles, 1127),
        (Self::Compare, 9845),
        (Self::AwaitVisibility, 1230),
        (Self::ReadNewTables, 17),
        (Self::ReadYoungTables, 1717),
        (Self::NoticeOutdatedSnapshot, 3092),
        (Self::Mark(Divergence::ColumnAdded), 493),
        (Self::Mark(Divergence::Rewritten), 971),
        (Self::Mark(Divergence::Renamed), 18),
        (Self::Mark(Divergence::TruncateSkipped), 942),
        (Self::Mark(Divergence::Replaced), 1811),
        (Self::Mark(Divergence::Unpublished), 5),
        (Self::Mark(Divergence::TopicNotEmpty), 1039),
        (Self::Mark(Divergence::ColumnRenamed), 12),
        (Self::Mark(Divergence::PublicationChanged), 8),
        (Self::Mark(Divergence::OperationsUnpublished), 5),
        (Self::CommitOnlyBetweenChunks, 169),
        (Self::CatchUp, 231),
        (Self::ReachSlot, 167),
        (Self::MindRelations, 942),
        (Self::MindNames, 1811),
        (Self::AwaitUnpublishedWriters, 258),
        (Self::VoidComparison, 6152),
        (Self::WatchKeys, 287),
        (Self::AwaitWriters, 52),
        (Self::FlushHighWatermark, 1077),
        (Self::LeaveOutPublishedRows, 425),
        (Self::StoreWindow, 284),
        (Self::StorePlaceInTransaction, 83),
        (Self::LeaveOutDebeziumsRecords, 70),
    ];

    pub fn is_done(self) -> bool {
        NEGLECTED.get() != Some(self)
    }

    pub fn neglect<T>(self, work: impl FnOnce() -> T) -> T {
        NEGLECTED.set(Some(self));
        let result = work();
        NEGLECTED.set(None);
        result
    }
}
