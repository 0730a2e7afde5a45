//! Changes to a table's rows that PostgreSQL does not stream, found by comparing the catalog with what the
//! list of captured tables remembers of it.
//!
//! A change that is undone before the next scan leaves names and flags as they were. So the fingerprint
//! holds what no statement can put back: oids, file numbers, and the transactions that wrote catalog rows.

use std::collections::HashMap;

use serde::Deserialize;

use crate::model::captured::{Divergence, TableState};
use crate::model::{Oid, TableName, Xid, digest_numbers};

/// A fingerprint of a table that is cheap to read and takes no lock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Fingerprint {
    pub oid: Oid,
    pub name: TableName,
    pub partitioned: bool,
    /// For each column ever added, the transaction that last wrote its catalog row.
    pub columns: Vec<u32>,
    /// The numbers of the columns whose value in old rows is a default that was never written to them.
    pub filled: Vec<usize>,
    /// These three are as in [`TableState`].
    pub files: Vec<(Oid, Oid)>,
    pub toasts: Vec<Oid>,
    pub attachments: Vec<u32>,
    pub membership: Oid,
    pub listings: Vec<Listing>,
    /// The transaction that last wrote the publication's options.
    pub publication: u32,
    /// Differs after any other change of its definition, such as a new index or identity.
    pub revision: String,
}

/// One way in which the publication holds a table: by its name, its schema or a parent, or as one of all.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Listing {
    /// The transaction that wrote the publication's entry.
    pub xmin: u32,
    /// Differs if the table has been outside that entry for a moment.
    pub digest: u32,
}

/// How sure the catalog is that a table has diverged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspicion {
    Certain(Divergence),
    IfAnyRow(Divergence),
    /// It has, unless a comparison with its topic shows that it has not.
    Likely(Divergence),
    /// Something harmless has happened that could hide something else. Only a comparison can mark the table.
    Possible,
}

impl Suspicion {
    pub fn reason(self) -> Option<Divergence> {
        match self {
            Self::Certain(reason) | Self::IfAnyRow(reason) | Self::Likely(reason) => Some(reason),
            Self::Possible => None,
        }
    }
}

/// What the catalog's rows tell of a relation's file.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct File {
    /// As SQL.
    pub name: String,
    /// The transaction that made the file, or a later one.
    pub written: u32,
    pub looks_truncated: bool,
    /// The transaction that created the relation.
    pub born: u32,
    /// The transaction and the command that attached it, and each table above it.
    pub attached: Vec<(u32, u32)>,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub file: File,
    /// The transactions that wrote its first rows, each with its first command. `None` if they could not be read.
    pub rows: Option<Vec<(u32, u32)>>,
}

/// A relation whose rows tell more than the catalog does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Did this partition bring rows with it?
    Attached,
    /// Was it only `VACUUM FULL` or `CLUSTER` that gave it a new file?
    NewFile {
        /// ALTER TABLE makes a new TOAST table when it rewrites; all else keeps the old one.
        keeps_toast: Option<bool>,
        /// A streamed TRUNCATE accounts for a new file.
        is_truncated: bool,
    },
}

/// What else is known when a question is answered.
#[derive(Clone, Copy)]
pub struct Circumstances {
    /// Every transaction before this had ended when the last scan began.
    pub catalog_xmin: Xid,
    pub publishes_truncates: bool,
    /// A new column has a default, or must have had one.
    pub adds_default: bool,
}

/// The file of a relation whose TRUNCATE has been streamed, until the next look at the catalog.
const UNKNOWN_FILE: Oid = 0;

/// For a table whose TRUNCATE has been streamed.
pub fn forget_files(state: &mut TableState) {
    state.files.iter_mut().for_each(|(_, file)| *file = UNKNOWN_FILE);
}

fn precedes(xid: u32, other: u32) -> bool {
    (xid.wrapping_sub(other) as i32) < 0
}

impl Fingerprint {
    /// Whether a snapshot that saw `other` still reads the same rows and columns, and the stream has all that follows it.
    pub fn reads_like(&self, other: &Self) -> bool {
        (&self.name, &self.columns, &self.files, &self.attachments, self.membership, self.publication)
            == (&other.name, &other.columns, &other.files, &other.attachments, other.membership, other.publication)
    }

    /// Of the files of its partitions up to this one.
    pub fn files_digest(&self, last: Oid) -> u32 {
        digest_numbers(self.files.iter().filter(|(leaf, _)| *leaf <= last).flat_map(|(leaf, file)| [*leaf, *file]))
    }

    pub fn remember(&self, state: TableState) -> TableState {
        let listings: Vec<_> = self.listings.iter().map(|listing| listing.digest).collect();
        TableState {
            name: self.name.to_string(),
            columns: self.columns.len(),
            definition: digest_numbers(self.columns.iter().copied()),
            files: self.files.clone(),
            toasts: if self.toasts.iter().any(|toast| *toast != 0) { self.toasts.clone() } else { Vec::new() },
            attachments: self.attachments.clone(),
            membership: self.membership,
            listings: if listings == [self.membership] { Vec::new() } else { listings },
            left: false,
            ..state
        }
    }

    pub fn is_like(&self, state: &TableState) -> bool {
        self.remember(state.clone()) == *state
    }

    /// Whether it has been outside the filter or the publication.
    pub fn has_returned(&self, state: &TableState) -> bool {
        state.left
            || match state.listings.as_slice() {
                [] => state.membership != self.membership && state.membership != 0,
                old => !self.listings.iter().any(|listing| old.contains(&listing.digest)),
            }
    }

    /// Whether it may have been attached or detached, or any partition beneath it.
    pub fn may_have_moved(&self, state: &TableState) -> bool {
        let leaves = |files: &[(Oid, Oid)]| files.iter().map(|(leaf, _)| *leaf).collect::<Vec<_>>();
        self.has_returned(state) || self.attachments != state.attachments || leaves(&self.files) != leaves(&state.files)
    }

    fn is_redefined(&self, state: &TableState) -> bool {
        self.columns.get(..state.columns).is_none_or(|old| digest_numbers(old.iter().copied()) != state.definition)
    }

    /// What the fingerprints alone show, the gravest first, and the relations whose rows must tell the rest.
    pub fn compare(&self, state: &TableState) -> (Vec<Suspicion>, Vec<(Oid, Question)>) {
        let (mut found, mut questions) = (Vec::new(), Vec::new());
        if self.has_returned(state) {
            found.push(Suspicion::Certain(Divergence::Unpublished));
        }
        let before: HashMap<_, _> = state.files.iter().enumerate().map(|(at, (leaf, _))| (*leaf, at)).collect();
        let mut stayed = 0;
        for (at, &(leaf, file)) in self.files.iter().enumerate() {
            let Some(&old) = before.get(&leaf) else {
                questions.push((leaf, Question::Attached));
                continue;
            };
            stayed += usize::from(state.attachments.get(old).is_none_or(|old| self.attachments.get(at) == Some(old)));
            if state.files[old].1 != file {
                let toasts = state.toasts.get(old).zip(self.toasts.get(at)).filter(|(a, b)| **a != 0 && **b != 0);
                let (keeps_toast, is_truncated) = (toasts.map(|(a, b)| a == b), state.files[old].1 == UNKNOWN_FILE);
                if keeps_toast != Some(true) || !is_truncated || self.columns.len() > state.columns || self.partitioned
                {
                    questions.push((leaf, Question::NewFile { keeps_toast, is_truncated }));
                }
            }
        }
        if stayed < before.len() {
            found.push(Suspicion::Certain(Divergence::PartitionRemoved));
        }
        if state.name != self.name.to_string() {
            found.push(Suspicion::IfAnyRow(Divergence::Renamed));
        }
        (found, questions)
    }

    pub fn answer(
        &self,
        state: &TableState,
        question: Question,
        sample: &Sample,
        facts: Circumstances,
    ) -> Option<Suspicion> {
        match question {
            Question::Attached => Some(attached(sample)),
            Question::NewFile { keeps_toast, is_truncated } => {
                self.new_file(state, keeps_toast, is_truncated, sample, facts)
            }
        }
    }

    /// `VACUUM FULL` and `CLUSTER` keep the `xmin` of each row. ALTER TABLE gives all rows its own, and
    /// TRUNCATE leaves none.
    fn new_file(
        &self,
        state: &TableState,
        keeps_toast: Option<bool>,
        is_truncated: bool,
        Sample { file, rows }: &Sample,
        facts: Circumstances,
    ) -> Option<Suspicion> {
        let has_row_before = |xid: u32| rows.iter().flatten().any(|(xmin, _)| precedes(*xmin, xid));
        let (is_redefined, is_widened) = (self.is_redefined(state), self.columns.len() > state.columns);
        let is_only_copied = has_row_before(facts.catalog_xmin.0 as u32);
        let is_empty = rows.as_ref().is_some_and(Vec::is_empty);
        let looks_copied = is_truncated || has_row_before(file.written) || is_empty && !file.looks_truncated;

        let mut found = Vec::new();
        if !is_only_copied && keeps_toast != Some(true) {
            let reason = match (is_redefined, is_widened) {
                (true, _) => Divergence::Rewritten,
                (false, true) => Divergence::ColumnAdded,
                (false, false) => Divergence::Unlogged,
            };
            found.push(match keeps_toast {
                // The last wide column may be dropped, the table copied, and another such column added.
                Some(false) if is_redefined != is_widened => Suspicion::IfAnyRow(reason),
                Some(false) if !is_redefined => Suspicion::Likely(reason),
                _ if looks_copied || is_empty => Suspicion::Possible,
                _ => Suspicion::Likely(reason),
            });
        }
        if !is_only_copied && (self.partitioned || !facts.publishes_truncates) {
            let reason = if self.partitioned { Divergence::PartitionTruncated } else { Divergence::TruncateSkipped };
            let is_unread = rows.is_none() && !file.looks_truncated;
            let is_altered =
                matches!(found[..], [Suspicion::IfAnyRow(_) | Suspicion::Likely(_)]) && !file.looks_truncated;
            let is_harmless = looks_copied || is_unread || is_altered;
            found.insert(0, if is_harmless { Suspicion::Possible } else { Suspicion::Likely(reason) });
        }
        // Copying the rows writes a new column's default into them, and erases the catalog's note of it.
        if is_widened {
            found.push(if facts.adds_default {
                Suspicion::Likely(Divergence::ColumnAdded)
            } else {
                Suspicion::Possible
            });
        }
        found.iter().find(|suspicion| **suspicion != Suspicion::Possible).or(found.first()).copied()
    }
}

/// A row that is older than the attachment was not streamed as the parent's. But it may have been changed
/// since, and a transaction that began early may have written a later row.
fn attached(Sample { file, rows }: &Sample) -> Suspicion {
    let any = |test: &dyn Fn((u32, u32), (u32, u32)) -> bool| {
        rows.iter().flatten().any(|row| file.attached.iter().any(|attached| test(*row, *attached)))
    };
    let was_apart = file.attached.iter().any(|(xid, _)| precedes(file.born, *xid));
    if any(&|row, attached| row.0 == attached.0 && row.1 < attached.1) {
        Suspicion::Certain(Divergence::PartitionAttached)
    } else if was_apart && (rows.is_none() || any(&|row, attached| precedes(row.0, attached.0))) {
        Suspicion::Likely(Divergence::PartitionAttached)
    } else {
        Suspicion::Possible
    }
}

#[cfg(test)]
mod tests {
    use super::Suspicion::*;
    use super::*;

    const FACTS: Circumstances =
        Circumstances { catalog_xmin: Xid(100), publishes_truncates: true, adds_default: false };

    fn fingerprint() -> Fingerprint {
        let listings = vec![Listing { xmin: 50, digest: 7 }];
        Fingerprint {
            oid: 1,
            columns: vec![50, 50],
            files: vec![(1, 1)],
            toasts: vec![2],
            listings,
            ..Fingerprint::default()
        }
    }

    /// What is found of a table that was [`fingerprint`] at the last scan, and whose first row now has this `xmin`.
    fn judge(now: &Fingerprint, xmin: u32, facts: Circumstances) -> Vec<Suspicion> {
        let state = fingerprint().remember(TableState::default());
        let sample = Sample { file: File { written: 110, ..File::default() }, rows: Some(vec![(xmin, 0)]) };
        let (mut found, questions) = now.compare(&state);
        found.extend(questions.into_iter().filter_map(|(_, question)| now.answer(&state, question, &sample, facts)));
        found
    }

    #[test]
    fn a_new_file_is_judged_by_its_rows_and_its_toast_table() {
        let copied = Fingerprint { files: vec![(1, 9)], ..fingerprint() };
        let rewritten = Fingerprint { toasts: vec![10], ..copied.clone() };
        let retyped = Fingerprint { columns: vec![50, 110], ..rewritten.clone() };
        assert_eq!(judge(&fingerprint(), 110, FACTS), []);
        assert_eq!(judge(&copied, 60, FACTS), []);
        assert_eq!(judge(&rewritten, 110, FACTS), [Likely(Divergence::Unlogged)]);
        assert_eq!(judge(&retyped, 110, FACTS), [IfAnyRow(Divergence::Rewritten)]);
        let without_truncates = Circumstances { publishes_truncates: false, ..FACTS };
        assert_eq!(judge(&copied, 120, without_truncates), [Likely(Divergence::TruncateSkipped)]);
    }

    #[test]
    fn a_table_has_returned_only_if_none_of_its_listings_has_lasted() {
        let listed = |digests: &[u32]| Fingerprint {
            listings: digests.iter().map(|&digest| Listing { xmin: 110, digest }).collect(),
            ..fingerprint()
        };
        assert_eq!(judge(&listed(&[8, 7]), 60, FACTS), []);
        assert_eq!(judge(&listed(&[8]), 60, FACTS), [Certain(Divergence::Unpublished)]);
    }

    #[test]
    fn a_partition_that_was_attached_again_has_been_away() {
        let root = Fingerprint { partitioned: true, attachments: vec![50], ..fingerprint() };
        let again = Fingerprint { attachments: vec![110], ..root.clone() };
        assert_eq!(again.compare(&root.remember(TableState::default())).0, [Certain(Divergence::PartitionRemoved)]);
    }

    #[test]
    fn a_partition_has_brought_rows_if_they_are_older_than_its_attachment() {
        let judge = |born, row| {
            attached(&Sample { file: File { born, attached: vec![(3, 5)], ..File::default() }, rows: Some(vec![row]) })
        };
        assert_eq!(judge(3, (3, 4)), Certain(Divergence::PartitionAttached));
        assert_eq!(judge(3, (3, 6)), Possible);
        // Transaction ids wrap around.
        assert_eq!(judge(u32::MAX - 1, (u32::MAX, 0)), Likely(Divergence::PartitionAttached));
    }
}
