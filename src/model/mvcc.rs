//! Which transactions a read of a table saw.

use std::str::FromStr;

use super::{Lsn, Transaction};

/// A transaction id with its epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Xid(pub u64);

impl Xid {
    /// The id nearest this one that ends in the 32 bits that pgoutput and `pg_locks` give.
    #[must_use]
    pub fn widen(self, short: u32) -> Self {
        let distance = short.wrapping_sub(self.0 as u32) as i32;
        Self(self.0.saturating_add_signed(distance.into()))
    }
}

/// An MVCC snapshot, as `pg_current_snapshot()` reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MvccSnapshot {
    pub xmax: Xid,
    /// Sorted.
    pub running: Vec<Xid>,
}

impl MvccSnapshot {
    /// Whether the transaction had ended, as other sessions see it.
    ///
    /// No WAL position can answer this: a commit is in the log before it is visible.
    pub fn sees(&self, xid: u32) -> bool {
        let xid = self.xmax.widen(xid);
        xid < self.xmax && self.running.binary_search(&xid).is_err()
    }

    /// Every transaction below this had ended.
    pub fn xmin(&self) -> Xid {
        self.running.first().copied().unwrap_or(self.xmax)
    }
}

impl FromStr for MvccSnapshot {
    type Err = crate::error::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (xmax, running) = text.split_once(':')?.1.split_once(':')?;
            let mut running: Vec<_> =
                running.split_terminator(',').map(|xid| xid.parse().ok().map(Xid)).collect::<Option<_>>()?;
            running.sort_unstable();
            Some(Self { xmax: Xid(xmax.parse().ok()?), running })
        };
        parse().ok_or_else(|| crate::error::fatal!("PostgreSQL sent {text:?} where a snapshot belongs"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadSnapshot {
    Mvcc(MvccSnapshot),
    /// The snapshot that a new slot exports, which sees exactly the commits before its position.
    Slot(Lsn),
}

impl ReadSnapshot {
    pub fn sees(&self, transaction: &Transaction) -> bool {
        match self {
            Self::Mvcc(snapshot) => snapshot.sees(transaction.xid),
            Self::Slot(lsn) => transaction.commit < *lsn,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_ids_are_judged_across_a_wraparound() {
        let snapshot: MvccSnapshot = "4294967290:4294967300:4294967290,4294967299".parse().unwrap();
        assert!(snapshot.sees(4_294_967_291));
        assert!(!snapshot.sees(4_294_967_290));
        assert!(!snapshot.sees(3));
        assert!(!snapshot.sees(4));
        assert!("4294967310:4294967310:".parse::<MvccSnapshot>().unwrap().sees(4));
    }
}
