//! The strict replay of a topic: each partition on its own, and no record may remove a row that is
//! not there or add a key that is.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::columns::Column;
use super::{Case, Record};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replay {
    ByKey,
    /// By key, where a table has been read twice.
    Upserts,
    Multiset,
}

/// Every record with the key of one that does not replay.
fn history(records: &[Record], culprit: &Record) -> String {
    let line = |record: &Record| {
        let (event, run) = (record.value(), record.header("__debezium.context.runId"));
        let (source, schema) = (&event["source"], record.key.as_deref().map(super::topics::schema_id));
        format!(
            "partition {} schema {schema:?}: {} {} xid {} at {} by {run:?}\n",
            record.partition, event["op"], event["after"], source["txId"], source["lsn"]
        )
    };
    records.iter().filter(|record| record.key() == culprit.key()).map(line).collect()
}

/// The live rows, cut down to `columns`, sorted.
#[track_caller]
pub fn replay(records: &[Record], how: Replay, columns: &[String]) -> Vec<String> {
    let project = |row: &Value| Value::from_iter(columns.iter().map(|column| row[column].clone())).to_string();
    let mut partitions = BTreeMap::<i32, HashMap<Vec<u8>, Vec<String>>>::new();
    for record in records.iter().filter(|record| record.value.is_some()) {
        let (live, event) = (partitions.entry(record.partition).or_default(), record.value());
        let op = event["op"].as_str().unwrap();
        if op == "t" {
            live.clear();
            continue;
        }
        let slot = |image: &Value| {
            if how == Replay::Multiset {
                project(image).into_bytes()
            } else {
                record.key.as_ref().unwrap()[5..].to_vec()
            }
        };
        if matches!(op, "u" | "d") {
            let removed = live.get_mut(&slot(&event["before"])).and_then(Vec::pop);
            assert!(
                removed.is_some() || how == Replay::Upserts,
                "{op} of a row that is not there: {event}\n{}",
                history(records, record)
            );
        }
        if op != "d" {
            let rows = live.entry(slot(&event["after"])).or_default();
            assert!(
                rows.is_empty() || how != Replay::ByKey,
                "{op} of a key that is already there: {event}\n{}",
                history(records, record)
            );
            rows.truncate(if how == Replay::Multiset { usize::MAX } else { 0 });
            rows.push(project(&event["after"]));
        }
    }
    let mut rows: Vec<_> = partitions.into_values().flat_map(HashMap::into_values).flatten().collect();
    rows.sort();
    rows
}

impl Case {
    /// The table's streamed columns, and its rows as events hold them.
    pub fn rows(&self, table: &str, condition: &str) -> (Vec<String>, Vec<String>) {
        let columns = Column::all(self, table);
        let is_partitioned =
            self.sql(&format!("SELECT relkind FROM pg_class WHERE oid = '{table}'::regclass")) == ["p"];
        let rows = self.sql(&format!(
            "SELECT array_to_json(ARRAY[{}]) FROM {} {table} WHERE {condition}",
            columns.iter().map(Column::sql).collect::<Vec<_>>().join(", "),
            if is_partitioned { "" } else { "ONLY" }
        ));
        let row = |text: &String| {
            let values: Vec<Value> = serde_json::from_str(text).unwrap();
            Value::from_iter(columns.iter().zip(values).map(|(column, value)| column.in_event(value))).to_string()
        };
        let mut rows: Vec<_> = rows.iter().map(row).collect();
        rows.sort();
        (columns.into_iter().map(|column| column.name).collect(), rows)
    }

    #[track_caller]
    pub fn assert_replays(&self, table: &str, how: Replay) {
        self.assert_replays_where(table, how, "true");
    }

    #[track_caller]
    pub fn assert_replays_where(&self, table: &str, how: Replay, condition: &str) {
        let (columns, expected) = self.rows(table, condition);
        let replayed = replay(&self.records(table), how, &columns);
        let first_difference = expected
            .iter()
            .zip(&replayed)
            .find(|(row, other)| row != other)
            .map(|pair| format!("{pair:?}").chars().take(300).collect::<String>());
        assert!(
            expected == replayed,
            "{table} has {} rows and its topic {}; first difference: {first_difference:?}",
            expected.len(),
            replayed.len()
        );
    }
}
