//! Changes to a table that PostgreSQL does not stream, found by comparing the catalog with what the
//! inventory remembers of it.

use serde::Deserialize;

use crate::model::inventory::{Divergence, Known};
use crate::model::{Oid, TableName, digest};

/// A fingerprint of a table that is cheap to read and takes no lock.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Shape {
    pub oid: Oid,
    pub name: TableName,
    pub partitioned: bool,
    /// For each column ever added, the transaction that last wrote its catalog row.
    pub columns: Vec<u32>,
    /// The last column whose value in old rows is a default that was never written to them.
    pub last_filled: usize,
    pub files: Vec<(Oid, Oid)>,
    pub membership: Oid,
    /// The transaction that created the table.
    pub born: u32,
    /// Whether the publication has covered it, under this name, since then.
    pub published_from_birth: bool,
    /// Differs after any other change of its definition, such as a new index or identity.
    pub revision: String,
}

/// A divergence, and what must be true of the rows for it to be one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspicion {
    Certain(Divergence),
    IfAnyRow(Divergence),
    /// The partition holds a row that is older than its attachment.
    IfAttachedWithRows(Oid),
    /// The partition holds no row that is older than its file.
    IfEmptied(Oid),
}

impl Suspicion {
    pub fn reason(self) -> Divergence {
        match self {
            Self::Certain(reason) | Self::IfAnyRow(reason) => reason,
            Self::IfAttachedWithRows(_) => Divergence::PartitionAttached,
            Self::IfEmptied(_) => Divergence::PartitionTruncated,
        }
    }
}

/// The file of a relation whose TRUNCATE has been streamed, until the next look at the catalog.
pub const UNKNOWN_FILE: Oid = 0;

fn definition(columns: &[u32]) -> u32 {
    digest(columns.iter().flat_map(|xid| xid.to_be_bytes()))
}

impl Shape {
    /// Whether a snapshot that saw `other` still reads the same rows and columns.
    pub fn reads_like(&self, other: &Self) -> bool {
        (&self.name, &self.columns, &self.files, self.membership)
            == (&other.name, &other.columns, &other.files, other.membership)
    }

    pub fn remember(&self, known: Known) -> Known {
        Known {
            name: self.name.to_string(),
            columns: self.columns.len(),
            definition: definition(&self.columns),
            files: self.files.clone(),
            membership: self.membership,
            left: false,
            ..known
        }
    }

    /// The gravest first.
    pub fn suspicions(&self, known: &Known) -> Vec<Suspicion> {
        let before: std::collections::HashMap<_, _> = known.files.iter().copied().collect();
        let moved =
            |(leaf, file): &&(Oid, Oid)| before.get(leaf).is_some_and(|old| old != file && *old != UNKNOWN_FILE);
        let rewritten = self.files.iter().any(|leaf| moved(&leaf));
        let redefined = self.columns.get(..known.columns).is_none_or(|old| definition(old) != known.definition);
        let widened = self.columns.len() > known.columns;

        let mut found = Vec::new();
        if known.left || known.membership != self.membership && known.membership != 0 {
            found.push(Suspicion::Certain(Divergence::Unpublished));
        }
        if self.files.iter().filter(|(leaf, _)| before.contains_key(leaf)).count() < before.len() {
            found.push(Suspicion::Certain(Divergence::PartitionRemoved));
        }
        if self.partitioned && !redefined && !widened {
            found.extend(self.files.iter().filter(moved).map(|(leaf, _)| Suspicion::IfEmptied(*leaf)));
        }
        let attached = self.files.iter().filter(|(leaf, _)| !before.contains_key(leaf));
        found.extend(attached.map(|(leaf, _)| Suspicion::IfAttachedWithRows(*leaf)));
        if rewritten && redefined {
            found.push(Suspicion::IfAnyRow(Divergence::Rewritten));
        }
        if widened && (rewritten || self.last_filled > known.columns) {
            found.push(Suspicion::IfAnyRow(Divergence::ColumnAdded));
        }
        if known.name != self.name.to_string() {
            found.push(Suspicion::IfAnyRow(Divergence::Renamed));
        }
        found
    }
}
