//! One table's snapshot beside the stream: which row images the stream may publish.
//!
//! **Invariant.** Each change reaches the topic exactly once: inside an `r` event if the read of its
//! key saw its transaction, and from the stream if not. No row identity is needed, so it holds for
//! identical rows too.
//!
//! - Above the cursor, an image is dropped and its transaction joins `unseen`. A read starts only if
//!   it sees all of `unseen`, so the `r` events include every dropped image.
//! - In the window, the read's own MVCC snapshot decides. The window lasts until the stream has passed the
//!   high watermark, before which lies every commit that the read saw.
//! - Below the window, the stream has already passed everything that those reads saw.
//!
//! **Progress.** A commit is streamed before it is visible, so under steady writes `unseen` may never
//! be empty. It cannot grow while the stream stands still, so the stream pauses until it is.
//!
//! **A second read** drops nothing, so it must order its rows among the changes. Row locks make the
//! changes to one key that a read saw come before those that it did not, and its `r` event belongs
//! between the two. So the rows wait until the stream has reached the high watermark. If an unseen
//! change comes before that, its row alone is published ahead of it.
//!
//! **Crashes.** [`Progress`] commits with the records, so the cursor and window always describe the
//! topic. The read in progress is lost, which leaves its remaining keys above the cursor. `unseen`
//! is lost too, and seeded again from `pg_locks`: a transaction keeps its locks until it is visible.

use std::collections::BTreeSet;

use crate::model::checkpoint::{Bound, Progress, Window};
use crate::model::{Lsn, MvccSnapshot, ReadSnapshot, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowAction {
    Publish,
    Drop,
    /// The row's `r` event is on its way and does not include this change, which must follow it.
    Wait,
}

#[derive(Clone, Debug)]
pub struct SnapshotFilter {
    pub progress: Progress,
    /// False when the topic already holds the table. Nothing is dropped then, and `r` events are upserts.
    drops_changes: bool,
    /// Transactions that the next read must see.
    unseen: BTreeSet<u32>,
    /// Those of `unseen` that may not have committed, or have outlasted a pause.
    slow: BTreeSet<u32>,
    seeded: bool,
    /// The position of the slot under whose snapshot the rest of the table will be read.
    pub slot: Option<Lsn>,
    /// The end of the range being read.
    until: Option<Bound>,
}

impl SnapshotFilter {
    pub fn new(progress: Progress, drops_changes: bool) -> Self {
        Self {
            progress,
            drops_changes,
            unseen: BTreeSet::new(),
            slow: BTreeSet::new(),
            seeded: false,
            slot: None,
            until: None,
        }
    }

    pub fn is_seeded(&self) -> bool {
        self.seeded
    }

    /// `writers` hold a write lock on the table now. They include every streamed commit that is not
    /// yet visible, and every writer that began before the table was published.
    pub fn seed(&mut self, writers: impl IntoIterator<Item = u32>) {
        self.slow.extend(writers);
        self.unseen.extend(&self.slow);
        self.seeded = true;
    }

    /// Sound only if every later read takes its snapshot after `now` was taken.
    pub fn prune(&mut self, now: &MvccSnapshot) {
        self.unseen.retain(|&xid| !now.sees(xid));
        self.slow.retain(|&xid| !now.sees(xid));
    }

    pub fn is_awaiting(&self) -> bool {
        !self.unseen.is_empty()
    }

    /// Whether all awaited transactions have committed, and should be visible soon.
    pub fn wants_pause(&self) -> bool {
        self.is_awaiting() && self.slow.is_empty()
    }

    /// A pause has lasted too long. There is no other until the transactions that outlasted it are visible.
    pub fn give_up_pause(&mut self) {
        self.slow.clone_from(&self.unseen);
    }

    /// Makes the next read wait until it sees this transaction.
    pub fn await_transaction(&mut self, xid: u32) {
        self.unseen.insert(xid);
    }

    pub fn awaited(&self) -> impl Iterator<Item = u32> {
        self.unseen.iter().copied()
    }

    pub fn wants_read(&self) -> bool {
        self.progress.window.is_none() && self.progress.cursor != Bound::End
    }

    /// Whether a read under this snapshot may start. No image may be classified between taking it
    /// and [`Self::open`].
    pub fn admits(&mut self, snapshot: &ReadSnapshot) -> bool {
        self.wants_read()
            && match snapshot {
                ReadSnapshot::Mvcc(visibility) => {
                    self.prune(visibility);
                    self.seeded && self.unseen.is_empty()
                }
                // A new slot starts beyond everything that has been streamed.
                ReadSnapshot::Slot(_) => true,
            }
    }

    /// Starts the read of the keys from the cursor through `until`. Every commit that the snapshot sees
    /// must be durable, and lie before `high_watermark`.
    pub fn open(&mut self, snapshot: ReadSnapshot, high_watermark: Lsn, until: Bound) {
        self.progress.window = Some(Window { from: self.progress.cursor.clone(), snapshot, high_watermark });
        self.until = Some(until);
    }

    /// Goes on under the snapshot of the open window.
    pub fn extend(&mut self, until: Bound) {
        self.until = Some(until);
    }

    /// All rows through `reached` are published.
    pub fn advance(&mut self, reached: Bound) {
        self.until.take_if(|until| *until == reached);
        self.progress.unordered_rows_sent = false;
        self.progress.blocks.take_if(|_| reached == Bound::End);
        self.progress.cursor = reached;
    }

    /// Whether a part of the table has been read in block order, and the rest is to follow so.
    pub fn is_mid_blocks(&self) -> bool {
        self.progress.unordered_rows_sent && self.progress.blocks.is_some() && self.slot.is_some()
    }

    /// Ends a read early. No row beyond the cursor may have been published.
    pub fn abandon(&mut self) {
        self.until = None;
        let cursor = &self.progress.cursor;
        self.progress.window.take_if(|window| window.from == *cursor);
    }

    /// The stream has published every commit before `position`.
    pub fn pass(&mut self, position: Lsn) {
        let (reading, drops_changes) = (self.until.is_some(), self.drops_changes);
        self.progress.window.take_if(|window| !reading && (position >= window.high_watermark || !drops_changes));
    }

    pub fn is_finished(&self) -> bool {
        self.progress.cursor == Bound::End && self.progress.window.is_none()
    }

    /// Whether nothing of the table is in the topic, or on its way there.
    pub fn is_untouched(&self) -> bool {
        self.drops_changes
            && self.progress.cursor == Bound::Start
            && self.until.is_none()
            && !self.progress.unordered_rows_sent
    }

    /// The bounds that [`Self::classify`] may ask about.
    pub fn bounds(&self) -> impl Iterator<Item = &Bound> {
        let from = self.progress.window.as_ref().map(|window| &window.from);
        [Some(&self.progress.cursor), self.until.as_ref(), from].into_iter().flatten()
    }

    /// Decides on one row image. `within` tells whether its key is at or below a bound.
    pub fn classify<E>(
        &mut self,
        transaction: &Transaction,
        within: impl Fn(&Bound) -> Result<bool, E>,
    ) -> Result<RowAction, E> {
        let window = self.progress.window.as_ref();
        let seen = window.filter(|window| window.snapshot.sees(transaction));
        // Whatever its key, which a change from before some DDL may not hold.
        if self.drops_changes && seen.is_some_and(|window| window.from == Bound::Start) {
            return Ok(RowAction::Drop);
        }
        if self.progress.cursor != Bound::End && self.slot.is_some_and(|lsn| transaction.commit >= lsn) {
            return Ok(RowAction::Wait);
        }
        if within(&self.progress.cursor)? {
            let in_read_event =
                self.drops_changes && seen.map_or(Ok(false), |window| within(&window.from).map(|below| !below))?;
            return Ok(if in_read_event { RowAction::Drop } else { RowAction::Publish });
        }
        if seen.is_none() && self.until.as_ref().map_or(Ok(false), &within)? {
            return Ok(RowAction::Wait);
        }
        self.unseen.insert(transaction.xid);
        Ok(if self.drops_changes { RowAction::Drop } else { RowAction::Publish })
    }

    /// Whether changes that the read saw may still follow this transaction in the stream.
    pub fn is_before_high_watermark(&self, transaction: &Transaction) -> bool {
        self.progress.window.as_ref().is_some_and(|window| transaction.commit < window.high_watermark)
    }

    /// A change that is not published, such as a skipped TRUNCATE. Returns whether the topic stays without it.
    pub fn skip_change(&mut self, transaction: &Transaction) -> bool {
        self.unseen.insert(transaction.xid);
        let read_after = |window: &Window| window.from == Bound::Start && window.snapshot.sees(transaction);
        !(self.is_untouched() || self.drops_changes && self.progress.window.as_ref().is_some_and(read_after))
    }
}
