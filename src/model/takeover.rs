//! What the offset keeps of Debezium's, after a takeover.

use super::Lsn;

/// Kept in the offset until the stream has passed everything that Debezium may have published.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Takeover {
    /// The transaction that Debezium had begun. Its changes below `change` are published.
    pub xid: Option<u32>,
    pub change: Lsn,
    /// The end of the log at the takeover.
    pub until: Lsn,
    /// The list of captured tables records these from the first commit on.
    pub unfinished: Unfinished,
}

/// The reads that Debezium had not finished.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Unfinished {
    #[default]
    Nothing,
    FirstSnapshot,
    /// The tables of an incremental snapshot, each with its condition.
    Again(Vec<(String, Option<String>)>),
    /// A blocking snapshot, whose tables the offset does not name.
    Unnamed,
}
