//! Entries sorted into buckets, which move to a temporary file once they outgrow their memory.
//!
//! The file has no name, so it goes with the process. It holds digests and places, never a value.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use bytes::{Buf, BufMut};

use super::replay::{Entry, Location, Role};
use crate::error::{Error, Result, fatal};

const MEMORY: usize = 12 << 20;

#[derive(Default)]
struct Bucket {
    pending: Vec<u8>,
    /// The start and length of its last block in the file. A block ends with those of the one before.
    last: (u64, u64),
}

#[derive(Default)]
pub struct Spill {
    buckets: BTreeMap<u64, Bucket>,
    pending: usize,
    file: Option<File>,
    length: u64,
}

fn failure(error: std::io::Error) -> Error {
    fatal!(
        "cannot use a temporary file in {}: {error}; set TMPDIR to a folder with room",
        std::env::temp_dir().display()
    )
}

impl Spill {
    #[inline]
    pub fn push(&mut self, bucket: u64, entry: &Entry<'_>) -> Result<()> {
        let out = &mut self.buckets.entry(bucket).or_default().pending;
        let start = out.len();
        out.put_u8(entry.role as u8 | u8::from(entry.is_keyed) << 2 | u8::from(entry.slot != 0) << 3);
        out.put_u128_le(entry.id);
        out.put_u32_le(entry.place.part);
        out.put_u64_le(entry.place.at);
        if entry.role != Role::Row {
            out.put_i64_le(entry.time);
            out.put_u64_le(entry.lsn);
        }
        if entry.slot != 0 {
            out.put_u64_le(entry.slot);
        }
        out.put_u16_le(entry.cells.len() as u16);
        entry.cells.iter().for_each(|cell| out.put_u64_le(*cell));
        self.pending += out.len() - start;
        if self.pending >= MEMORY { self.write().map_err(failure) } else { Ok(()) }
    }

    /// Moves the entries of another, which has never had to write, to one bucket.
    pub fn absorb(&mut self, bucket: u64, other: &mut Self) -> Result<()> {
        let out = &mut self.buckets.entry(bucket).or_default().pending;
        other.buckets.values_mut().for_each(|theirs| out.append(&mut theirs.pending));
        self.pending += std::mem::take(&mut other.pending);
        if self.pending >= MEMORY { self.write().map_err(failure) } else { Ok(()) }
    }

    fn write(&mut self) -> std::io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        for bucket in self.buckets.values_mut().filter(|bucket| !bucket.pending.is_empty()) {
            let mut block = std::mem::take(&mut bucket.pending);
            let length = block.len() as u64;
            block.put_u64_le(bucket.last.0);
            block.put_u64_le(bucket.last.1);
            file.write_all(&block)?;
            bucket.last = (self.length, length);
            self.length += block.len() as u64;
        }
        self.pending = 0;
        Ok(())
    }

    pub fn buckets(&self) -> Vec<u64> {
        self.buckets.keys().copied().collect()
    }

    /// Visits a bucket's entries in the order in which they came.
    pub fn read(&self, bucket: u64, mut visit: impl FnMut(&Entry<'_>)) -> Result<()> {
        let Some(bucket) = self.buckets.get(&bucket) else { return Ok(()) };
        if let Some(file) = &self.file {
            let (mut blocks, mut next, mut bytes) = (Vec::new(), bucket.last, Vec::new());
            while next.1 > 0 {
                blocks.push(next);
                let mut link = [0; 16];
                file.read_exact_at(&mut link, next.0 + next.1).map_err(failure)?;
                next = ((&link[..8]).get_u64_le(), (&link[8..]).get_u64_le());
            }
            for (start, length) in blocks.into_iter().rev() {
                bytes.resize(length as usize, 0);
                file.read_exact_at(&mut bytes, start).map_err(failure)?;
                parse(&bytes, &mut visit);
            }
        }
        parse(&bucket.pending, &mut visit);
        Ok(())
    }
}

fn parse(mut bytes: &[u8], visit: &mut impl FnMut(&Entry<'_>)) {
    let mut cells = Vec::new();
    while !bytes.is_empty() {
        let flags = bytes.get_u8();
        let role = [Role::Row, Role::Put, Role::Remove, Role::Overtake][usize::from(flags & 3)];
        let (id, place) = (bytes.get_u128_le(), Location { part: bytes.get_u32_le(), at: bytes.get_u64_le() });
        let (time, lsn) = if role == Role::Row { (0, 0) } else { (bytes.get_i64_le(), bytes.get_u64_le()) };
        let slot = if flags & 8 == 0 { 0 } else { bytes.get_u64_le() };
        cells.clear();
        cells.extend((0..bytes.get_u16_le()).map(|_| bytes.get_u64_le()));
        visit(&Entry { id, role, is_keyed: flags & 4 != 0, slot, place, time, lsn, cells: &cells });
    }
}

#[test]
fn entries_come_back_in_order_from_the_file_and_from_memory() {
    let (mut spill, cells) = (Spill::default(), [7; 1000]);
    for at in 0..4000 {
        let entry = Entry {
            slot: at % 2,
            time: -1,
            cells: &cells,
            ..Entry::new(at.into(), Role::Put, Location { part: 1, at })
        };
        spill.push(at % 3, &entry).unwrap();
    }
    assert!(spill.length > 2 * MEMORY as u64 && spill.pending > 0);
    let is_whole = |entry: &Entry<'_>| entry.cells == cells && entry.time == -1 && entry.slot == entry.place.at % 2;
    let mut seen = Vec::new();
    spill.read(1, |entry| seen.extend(is_whole(entry).then_some(entry.place.at))).unwrap();
    assert_eq!(seen, Vec::from_iter((1..4000).step_by(3)));
}
