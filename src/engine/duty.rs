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
    /// Each with a seed that goes wrong without it. `HoldChanges`, `PauseStream` and `AwaitEarlyChange` have tests of their own.
    pub const WITH_SEEDS: [(Self, u64); 34] = [
        (Self::KeepAwaitedForReadAhead, 0),
        (Self::CheckReadAhead, 0),
        (Self::LeaveBlocks, 0),
        (Self::CompareFiles, 0),
        (Self::ResendChangedRows, 0),
        (Self::Compare, 3071),
        (Self::AwaitVisibility, 981),
        (Self::ReadNewTables, 3),
        (Self::ReadYoungTables, 1493),
        (Self::NoticeOutdatedSnapshot, 2109),
        (Self::Mark(Divergence::ColumnAdded), 133),
        (Self::Mark(Divergence::Rewritten), 583),
        (Self::Mark(Divergence::Renamed), 6),
        (Self::Mark(Divergence::TruncateSkipped), 681),
        (Self::Mark(Divergence::Replaced), 288),
        (Self::Mark(Divergence::Unpublished), 1),
        (Self::Mark(Divergence::TopicNotEmpty), 93),
        (Self::Mark(Divergence::ColumnRenamed), 3),
        (Self::Mark(Divergence::PublicationChanged), 8),
        (Self::Mark(Divergence::OperationsUnpublished), 3),
        (Self::CommitOnlyBetweenChunks, 37),
        (Self::CatchUp, 216),
        (Self::ReachSlot, 155),
        (Self::MindRelations, 681),
        (Self::MindNames, 288),
        (Self::AwaitUnpublishedWriters, 103),
        (Self::VoidComparison, 4711),
        (Self::WatchKeys, 171),
        (Self::AwaitWriters, 22),
        (Self::FlushHighWatermark, 720),
        (Self::LeaveOutPublishedRows, 278),
        (Self::StoreWindow, 54),
        (Self::StorePlaceInTransaction, 6),
        (Self::LeaveOutDebeziumsRecords, 49),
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
