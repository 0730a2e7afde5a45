//! The digests of a table's rows or of a topic's records, on their way to disk.

use super::bloom_filter::BloomFilter;
use super::record_reader::{Id, RecordReader};
use super::replay::{Entry, Role};
use super::spill::Spill;
use crate::error::Result;

/// One side's entries, by bucket.
pub struct Digests<'a> {
    record_reader: &'a RecordReader,
    /// The second comparison looks only at these, and at each of their columns.
    suspects: Option<&'a BloomFilter>,
    buckets: u64,
    pub entries: u64,
    pub spill: Spill,
}

impl<'a> Digests<'a> {
    pub fn new(record_reader: &'a RecordReader, suspects: Option<&'a BloomFilter>, buckets: u64) -> Self {
        Self { record_reader, suspects, buckets, entries: 0, spill: Spill::default() }
    }

    pub fn is_detailed(&self) -> bool {
        self.suspects.is_some()
    }

    #[inline]
    pub fn wants(&self, id: Id) -> bool {
        self.suspects.is_none_or(|suspects| suspects.may_hold(id))
    }

    fn bucket(&self, entry: &Entry<'_>) -> u64 {
        (entry.id >> 96) as u64 % self.buckets
    }

    /// Takes an entry as other digests have stored it.
    pub fn restore(&mut self, entry: &Entry<'_>) -> Result<()> {
        self.entries += 1;
        self.spill.push(self.bucket(entry), entry)
    }

    #[inline]
    pub fn push(&mut self, entry: &Entry<'_>) -> Result<()> {
        let bucket = self.bucket(entry);
        if !self.wants(entry.id) {
            return Ok(());
        }
        self.entries += 1;
        match entry.role {
            _ if self.suspects.is_some() || entry.cells.is_empty() => self.spill.push(bucket, entry),
            // One digest for the row cannot say which part of it is overtaken.
            Role::Overtake => Ok(()),
            _ => self.spill.push(bucket, &Entry { cells: &[self.record_reader.row(entry.cells) as u64], ..*entry }),
        }
    }
}
