//! A WAL sender.

use std::collections::{BTreeMap, VecDeque};

use bytes::{BufMut, Bytes};

use super::database::{Database, RECORD};
use super::pgoutput::Change;
use crate::model::{Lsn, Oid};

pub struct Sender {
    /// Every commit before this has been decoded.
    position: Lsn,
    described: BTreeMap<Oid, Vec<u8>>,
    frames: VecDeque<Vec<u8>>,
}

impl Sender {
    pub fn new(position: Lsn) -> Self {
        Self { position, described: BTreeMap::new(), frames: VecDeque::new() }
    }

    /// From the stream to SQL or back: between two transactions, a new decoder describes each table again.
    pub fn change_over(&mut self) {
        self.described.clear();
    }

    pub fn has_more(&self, database: &Database) -> bool {
        !self.frames.is_empty() || self.position < database.flushed
    }

    /// Up to this many frames. `behind` is how long ago their transactions committed, in microseconds.
    pub fn block(&mut self, database: &Database, frames: usize, behind: i64) -> Bytes {
        while self.frames.len() < frames && self.position < database.flushed {
            self.decode_next(database, behind);
        }
        self.frames.drain(..frames.min(self.frames.len())).flatten().collect()
    }

    fn push(&mut self, kind: u8, lsn: Lsn, rest: &[&[u8]]) {
        let mut frame = vec![b'd'];
        frame.put_u32(13 + rest.iter().map(|part| part.len() as u32).sum::<u32>());
        frame.push(kind);
        frame.put_u64(lsn.0);
        frame.extend(rest.concat());
        self.frames.push_back(frame);
    }

    fn decode_next(&mut self, database: &Database, behind: i64) {
        let next = database.log.iter().find_map(|it| Some((it, it.commit.filter(|commit| *commit >= self.position)?)));
        let Some((transaction, commit)) = next.filter(|(_, commit)| *commit < database.flushed) else {
            self.position = database.flushed;
            return self.push(b'k', self.position, &[&[0; 9]]);
        };
        self.position = Lsn(commit.0 + RECORD);
        if transaction.changes.is_empty() {
            return self.push(b'k', self.position, &[&[0; 9]]);
        }
        let (header, end) = ([[0; 8], behind.to_be_bytes()].concat(), self.position.0.to_be_bytes());
        let commit_bytes = commit.0.to_be_bytes();
        self.push(b'w', commit, &[&header, b"B", &commit_bytes, &[0; 8], &transaction.xid.to_be_bytes()]);
        for Change { lsn, relation, message } in &transaction.changes {
            if let Some((oid, described)) = relation
                && self.described.insert(*oid, described.clone()).as_ref() != Some(described)
            {
                self.push(b'w', *lsn, &[&header, described]);
            }
            self.push(b'w', *lsn, &[&header, message]);
        }
        self.push(b'w', self.position, &[&header, b"C\0", &commit_bytes, &end, &[0; 8]]);
    }
}
