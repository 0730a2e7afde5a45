//! Parsers for what PostgreSQL sends. They borrow from the read buffer and never panic.

pub mod copy;
pub mod pgoutput;
pub mod stream;

use crate::error::{Error, fatal};

/// The bytes do not follow the protocol.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        fatal!("PostgreSQL sent a malformed message; connect to the server directly, with no proxy between")
    }
}

/// PostgreSQL counts microseconds from the year 2000.
pub const EPOCH_2000: i64 = 946_684_800_000_000;

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        let taken = self.rest().get(..length).ok_or(Malformed)?;
        self.at += length;
        Ok(taken)
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    #[inline]
    fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    fn lsn(&mut self) -> Result<crate::model::Lsn, Malformed> {
        self.array().map(u64::from_be_bytes).map(crate::model::Lsn)
    }

    /// Microseconds since 1970.
    #[inline]
    fn time(&mut self) -> Result<i64, Malformed> {
        Ok(i64::from_be_bytes(self.array()?).saturating_add(EPOCH_2000))
    }

    fn string(&mut self) -> Result<String, Malformed> {
        let length = memchr::memchr(0, self.rest()).ok_or(Malformed)?;
        Ok(String::from_utf8_lossy(&self.take(length + 1)?[..length]).into_owned())
    }
}
