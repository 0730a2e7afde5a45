//! Folding a topic's digests, and setting the result against the table's.
//!
//! Offsets order the records of a partition. A key lies in several partitions once its schema id or
//! the number of partitions has changed, and then the one that was written last counts.
//!
//! Without a unique key, a row's copies are added up with their signs, as a `SUM` over the changes
//! does. The removal of a row that the topic never held so counts as a missing copy.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::lens::{Field, Id};

/// A record's partition and offset, or a row's relation and `ctid`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub part: u32,
    pub at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A row of the table.
    Row,
    /// A record's new row.
    Put,
    /// A record's old row, or its tombstone.
    Remove,
    /// A later record, which replaces its key's row; if it has cells, all of it but its placeholders.
    Overtake,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: Id,
    pub role: Role,
    pub place: Place,
    /// Kafka's timestamp.
    pub time: i64,
    /// 0 if unknown.
    pub lsn: u64,
    pub cells: &'a [u64],
}

/// The `t` records. pgwake writes each to every partition, and Debezium to one.
#[derive(Default)]
pub struct Truncations {
    /// The offset and the position of each partition's last.
    own: BTreeMap<u32, (u64, u64)>,
    /// The time and the position of the last of all.
    last: Option<(i64, u64)>,
}

impl Truncations {
    pub fn note(&mut self, place: Place, time: i64, lsn: u64) {
        self.own.insert(place.part, (place.at, lsn));
        self.last = self.last.max(Some((time, lsn)));
    }

    /// TRUNCATE locks out all writers, so positions in the log order it among their changes.
    fn erase(&self, entry: &Entry<'_>) -> bool {
        let Some((time, lsn)) = self.last else { return false };
        match self.own.get(&entry.place.part) {
            Some(&(at, _)) if entry.place.at < at => true,
            Some(&(_, own)) if own == lsn => false,
            _ if entry.lsn != 0 && lsn != 0 => entry.lsn < lsn,
            _ => entry.time < time,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Missing,
    Extra,
    Different,
    /// The topic holds only a placeholder for one of the row's values.
    Unjudged,
    /// Several rows of the table have the key.
    Repeated,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Finding {
    pub id: Id,
    pub fault: Fault,
    pub rows: u64,
    pub columns: Vec<usize>,
    pub row: Option<Place>,
    /// The record whose new row stands in the topic.
    pub record: Option<Place>,
    /// What mends it: publishing the table's row, retracting a record's new row, or restoring its old
    /// one; each so many times.
    pub remedies: Vec<(Role, Place, u64)>,
}

/// What one partition holds of an id.
#[derive(Default)]
struct Run {
    part: u32,
    /// The time and the position of its last record.
    order: (i64, u64),
    cells: Option<Vec<u64>>,
    copies: i64,
    put: Place,
    removed: Place,
}

#[derive(Default)]
struct State {
    rows: i64,
    row: Place,
    cells: Vec<u64>,
    runs: Vec<Run>,
    has_later: bool,
    is_overtaken: bool,
    overtaken_cells: Vec<usize>,
}

/// The fold of some of the ids. The table's entries must come first, and each partition's in order.
pub struct Fold<'a> {
    is_keyed: bool,
    /// One for each cell, or none if a single cell stands for the whole row.
    fields: &'a [Field],
    truncations: &'a Truncations,
    states: HashMap<Id, State>,
}

/// Fills the placeholders in `new` from `old`, unless the table holds that very value.
fn inherit(fields: &[Field], table: &[u64], old: &[u64], new: &mut [u64]) {
    for (at, (field, (old, new))) in fields.iter().zip(old.iter().zip(new)).enumerate() {
        if field.placeholder == Some(*new) && table.get(at) != Some(new) {
            *new = *old;
        }
    }
}

impl<'a> Fold<'a> {
    pub fn new(is_keyed: bool, fields: &'a [Field], truncations: &'a Truncations) -> Self {
        Self { is_keyed, fields, truncations, states: HashMap::new() }
    }

    pub fn add(&mut self, entry: &Entry<'_>) {
        if matches!(entry.role, Role::Put | Role::Remove) && self.truncations.erase(entry) {
            return;
        }
        let state = self.states.entry(entry.id).or_default();
        match entry.role {
            Role::Row => (state.rows, state.row, state.cells) = (state.rows + 1, entry.place, entry.cells.into()),
            Role::Overtake => {
                state.has_later = true;
                state.is_overtaken |= entry.cells.is_empty();
                for (at, (field, cell)) in self.fields.iter().zip(entry.cells).enumerate() {
                    if field.placeholder != Some(*cell) && !state.overtaken_cells.contains(&at) {
                        state.overtaken_cells.push(at);
                    }
                }
            }
            Role::Put | Role::Remove => {
                let at = state.runs.iter().position(|run| run.part == entry.place.part).unwrap_or_else(|| {
                    state.runs.reserve_exact(1);
                    state.runs.push(Run::default());
                    state.runs.len() - 1
                });
                let run = &mut state.runs[at];
                (run.part, run.order) = (entry.place.part, (entry.time, entry.lsn));
                let old = run.cells.take();
                if entry.role == Role::Put {
                    let mut cells = entry.cells.to_vec();
                    inherit(self.fields, &state.cells, old.as_deref().unwrap_or_default(), &mut cells);
                    (run.cells, run.copies, run.put) = (Some(cells), run.copies + 1, entry.place);
                } else {
                    (run.copies, run.removed) = (run.copies - 1, entry.place);
                }
            }
        }
    }

    /// Leaves the fold empty.
    pub fn findings(&mut self) -> impl Iterator<Item = Finding> {
        let (is_keyed, fields) = (self.is_keyed, self.fields);
        self.states
            .drain()
            .filter_map(move |(id, state)| if is_keyed { by_key(id, state, fields) } else { by_count(id, &state) })
    }
}

fn by_key(id: Id, mut state: State, fields: &[Field]) -> Option<Finding> {
    let row = (state.rows > 0).then_some(state.row);
    let finding = |fault, record, columns| {
        // The row as the snapshot shows it would undo a later change.
        let remedies = row.filter(|_| !state.has_later).map(|row| (Role::Row, row, 1)).into_iter().collect();
        Finding { id, fault, rows: 1, columns, row, record, remedies }
    };
    if state.rows > 1 {
        return Some(Finding { remedies: Vec::new(), ..finding(Fault::Repeated, None, Vec::new()) });
    } else if state.is_overtaken {
        return None;
    }
    // Where nothing orders them, a row that is there outranks its own removal elsewhere.
    state.runs.sort_by_key(|run| (run.order, run.cells.is_some()));
    let record = state.runs.last().filter(|run| run.cells.is_some()).map(|run| run.put);
    if row.is_none() {
        let live = state.runs.iter().filter(|run| run.cells.is_some()).map(|run| (Role::Put, run.put, 1));
        return record.map(|_| Finding { remedies: live.collect(), ..finding(Fault::Extra, record, Vec::new()) });
    }
    let held = state.runs.into_iter().fold(None, |old: Option<Vec<u64>>, run| {
        let mut cells = run.cells?;
        inherit(fields, &state.cells, old.as_deref().unwrap_or_default(), &mut cells);
        Some(cells)
    });
    let held = match held {
        Some(held) => held,
        // Compaction has left only the later record, with its placeholders.
        None if state.has_later && !fields.is_empty() => {
            fields.iter().map(|field| field.placeholder.unwrap_or(0)).collect()
        }
        None => return Some(finding(Fault::Missing, None, Vec::new())),
    };
    let differs = |&at: &usize| {
        let (ours, theirs) = (state.cells[at], held.get(at).copied());
        let stands_for_null =
            ours == 0 && theirs.is_some() && fields.get(at).is_some_and(|field| field.default == theirs);
        theirs != Some(ours) && !stands_for_null && !state.overtaken_cells.contains(&at)
    };
    let is_unknown = |&at: &usize| {
        held.get(at).is_some_and(|held| fields.get(at).is_some_and(|field| field.placeholder == Some(*held)))
    };
    let (unknown, wrong): (Vec<_>, Vec<_>) = (0..state.cells.len()).filter(differs).partition(is_unknown);
    match (wrong.is_empty(), unknown.is_empty()) {
        (true, true) => None,
        (true, false) => Some(finding(Fault::Unjudged, record, unknown)),
        (false, _) => Some(finding(Fault::Different, record, wrong)),
    }
}

fn by_count(id: Id, state: &State) -> Option<Finding> {
    let surplus = state.runs.iter().map(|run| run.copies).sum::<i64>() - state.rows;
    if surplus == 0 {
        return None;
    }
    let (row, mut left, mut remedies) = ((state.rows > 0).then_some(state.row), surplus.unsigned_abs(), Vec::new());
    // Each partition gives up only what it holds, and gets back what it has removed too often.
    for run in state.runs.iter().filter(|run| run.copies.signum() == surplus.signum()) {
        let copies = run.copies.unsigned_abs().min(left);
        left -= copies;
        let remedy = if surplus > 0 { (Role::Put, run.put, copies) } else { (Role::Remove, run.removed, copies) };
        remedies.extend((copies > 0).then_some(remedy));
    }
    remedies.extend(row.filter(|_| left > 0).map(|row| (Role::Row, row, left)));
    let (fault, row) = if surplus > 0 { (Fault::Extra, None) } else { (Fault::Missing, row) };
    let record = remedies.first().filter(|_| row.is_none()).map(|remedy| remedy.1);
    Some(Finding { id, fault, rows: surplus.unsigned_abs(), columns: Vec::new(), row, record, remedies })
}

#[cfg(test)]
mod tests {
    use super::Role::{Overtake, Put, Remove, Row};
    use super::*;

    const PLACEHOLDER: u64 = 99;
    const DEFAULT: u64 = 77;

    /// The finding on one id, whose entries come a millisecond and a log position apart.
    fn judge(is_keyed: bool, truncations: &Truncations, entries: &[(Role, u32, &[u64])]) -> Option<Finding> {
        let fields =
            [Field::default(), Field { placeholder: Some(PLACEHOLDER), default: Some(DEFAULT), ..Field::default() }];
        let mut fold = Fold::new(is_keyed, &fields, truncations);
        for (at, &(role, part, cells)) in (1..).zip(entries) {
            fold.add(&Entry { id: 1, role, place: Place { part, at }, time: at as i64, lsn: at * 10, cells });
        }
        fold.findings().next()
    }

    fn keyed(entries: &[(Role, u32, &[u64])]) -> Option<Fault> {
        judge(true, &Truncations::default(), entries).map(|finding| finding.fault)
    }

    #[test]
    fn a_placeholder_keeps_the_earlier_value_and_is_unjudged_without_one() {
        let (row, update) = ((Row, 0, &[2, 5][..]), (Put, 1, &[2, PLACEHOLDER][..]));
        assert_eq!(keyed(&[row, (Put, 1, &[1, 5]), update]), None);
        assert_eq!(keyed(&[row, (Put, 0, &[1, 5]), update]), None);
        assert_eq!(keyed(&[row, (Put, 1, &[1, 6]), update]), Some(Fault::Different));
        assert_eq!(keyed(&[row, update]), Some(Fault::Unjudged));
        assert_eq!(keyed(&[(Row, 0, &[2, PLACEHOLDER]), (Put, 1, &[1, 5]), update]), None);
    }

    #[test]
    fn a_later_record_excuses_only_what_it_replaces() {
        let (row, later) = ((Row, 0, &[2, 5][..]), (Overtake, 0, &[3, PLACEHOLDER][..]));
        assert_eq!(keyed(&[row, (Overtake, 0, &[])]), None);
        assert_eq!(keyed(&[row, (Put, 0, &[1, 5]), later]), None);
        assert_eq!(keyed(&[row, (Put, 0, &[2, 6]), later]), Some(Fault::Different));
        assert_eq!(judge(true, &Truncations::default(), &[row, (Put, 0, &[2, 6]), later]).unwrap().remedies, []);
        assert_eq!(keyed(&[row, later]), Some(Fault::Unjudged));
    }

    #[test]
    fn a_default_stands_for_null_and_for_nothing_else() {
        assert_eq!(keyed(&[(Row, 0, &[1, 0]), (Put, 0, &[1, DEFAULT])]), None);
        assert_eq!(keyed(&[(Row, 0, &[1, DEFAULT]), (Put, 0, &[1, 0])]), Some(Fault::Different));
    }

    #[test]
    fn of_a_key_in_two_partitions_the_later_counts_and_both_are_retracted() {
        assert_eq!(keyed(&[(Put, 0, &[1, 1]), (Remove, 1, &[])]), None);
        let extra = judge(true, &Truncations::default(), &[(Put, 0, &[1, 1]), (Put, 1, &[2, 1])]).unwrap();
        assert_eq!((extra.rows, extra.remedies.len()), (1, 2));
    }

    #[test]
    fn a_truncation_in_one_partition_empties_the_others_up_to_its_position() {
        let mut truncations = Truncations::default();
        truncations.note(Place { part: 5, at: 0 }, 9, 25);
        assert_eq!(judge(false, &truncations, &[(Row, 0, &[]), (Put, 0, &[]), (Put, 0, &[])]), None);
    }

    #[test]
    fn copies_are_retracted_where_they_lie_and_restored_where_they_were_overdrawn() {
        let remedies = |entries: &[(Role, u32, &[u64])]| {
            let finding = judge(false, &Truncations::default(), entries).unwrap();
            Vec::from_iter(finding.remedies.into_iter().map(|(role, place, copies)| (role, place.part, copies)))
        };
        assert_eq!(remedies(&[(Row, 9, &[]), (Put, 0, &[]), (Put, 1, &[]), (Put, 1, &[])]), [(Put, 0, 1), (Put, 1, 1)]);
        assert_eq!(remedies(&[(Row, 9, &[]), (Row, 9, &[]), (Remove, 1, &[])]), [(Remove, 1, 1), (Row, 9, 2)]);
    }
}
