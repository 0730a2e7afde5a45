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
    ResendChangedRows,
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
    /// Each with a seed that goes wrong without it. Only progress depends on `HoldChanges` and `PauseStream`.
    pub const WITH_SEEDS: [(Self, u64); 30] = [
        (Self::AwaitEarlyChange, 0),
        (Self::Compare, 0),
        (Self::AwaitVisibility, 0),
        (Self::ReadNewTables, 0),
        (Self::ReadYoungTables, 0),
        (Self::NoticeOutdatedSnapshot, 0),
        (Self::Mark(Divergence::ColumnAdded), 0),
        (Self::Mark(Divergence::Rewritten), 0),
        (Self::Mark(Divergence::Renamed), 0),
        (Self::Mark(Divergence::TruncateSkipped), 0),
        (Self::Mark(Divergence::Replaced), 0),
        (Self::Mark(Divergence::Unpublished), 0),
        (Self::Mark(Divergence::TopicNotEmpty), 0),
        (Self::Mark(Divergence::ColumnRenamed), 0),
        (Self::Mark(Divergence::PublicationChanged), 0),
        (Self::Mark(Divergence::OperationsUnpublished), 0),
        (Self::CommitOnlyBetweenChunks, 0),
        (Self::CatchUp, 0),
        (Self::ReachSlot, 0),
        (Self::MindRelations, 0),
        (Self::MindNames, 0),
        (Self::AwaitUnpublishedWriters, 0),
        (Self::VoidComparison, 0),
        (Self::WatchKeys, 0),
        (Self::AwaitWriters, 0),
        (Self::FlushHighWatermark, 0),
        (Self::LeaveOutPublishedRows, 0),
        (Self::StoreWindow, 0),
        (Self::StorePlaceInTransaction, 0),
        (Self::LeaveOutDebeziumsRecords, 0),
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
