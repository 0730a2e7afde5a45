//! The database as one line of a recording shows it.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;

use crate::config::Capture;
use crate::model::{Lsn, MvccSnapshot, Oid, Table};
use crate::postgres::catalog::{Candidate, apply_filter, set_types};
use crate::unstreamed::definition::History;
use crate::unstreamed::fingerprint::Fingerprint;
use crate::wire::{copy, stream};

#[derive(Deserialize)]
pub struct Database {
    /// Since the line before, each with its position, in hex.
    messages: Vec<(u64, String)>,
    /// The end of the log, and an MVCC snapshot.
    now: (u64, String),
    pub candidates: Vec<Candidate>,
    pub fingerprints: Vec<Fingerprint>,
    pub histories: Vec<History>,
    pub tables: Vec<Table>,
    /// Each table's COPY output, in the order of its primary key.
    pub rows: BTreeMap<Oid, String>,
}

impl Database {
    pub fn read(recording: &str, capture: &Capture) -> Vec<Self> {
        let mut fields = serde_json::Map::new();
        let read = |line| {
            fields.append(&mut serde_json::from_str(line).unwrap());
            let mut this: Self = serde_json::from_value(Value::Object(fields.clone())).unwrap();
            let columns = this.tables.iter_mut().flat_map(|table| &mut table.columns);
            set_types(columns, serde_json::from_value(fields["types"].clone()).unwrap());
            this.tables.iter_mut().for_each(Table::identify_by_leaves);
            apply_filter(&mut this.candidates, capture);
            this
        };
        recording.lines().map(read).collect()
    }

    pub fn end(&self) -> Lsn {
        Lsn(self.now.0)
    }

    pub fn snapshot(&self) -> MvccSnapshot {
        self.now.1.parse().unwrap()
    }

    pub fn table(&self, oid: Oid) -> Option<&Table> {
        self.tables.iter().find(|table| table.oid == oid)
    }

    pub fn fingerprint(&self, oid: Oid) -> Option<Fingerprint> {
        self.fingerprints.iter().find(|fingerprint| fingerprint.oid == oid).cloned()
    }

    pub fn values(&self, oid: Oid) -> impl Iterator<Item = Vec<Option<String>>> {
        self.rows[&oid].split_inclusive('\n').map(|line| copy::parse_line(line.as_bytes()).unwrap())
    }

    /// The messages as a WAL sender frames them, and a keepalive at the end of the log.
    pub fn frames(&self) -> Bytes {
        let mut frames = Vec::new();
        for (lsn, text) in &self.messages {
            stream::put_data(&mut frames, Lsn(*lsn), 0, &hex::decode(text).unwrap());
        }
        stream::put_keepalive(&mut frames, self.end());
        frames.into()
    }
}
