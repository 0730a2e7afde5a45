//! When a backlog is worth reading by SQL, and how much of it at a time.
//!
//! A WAL sender makes a system call and a packet for each message, and the SQL function does not. But each call decodes
//! from the slot's `restart_lsn`, and keeps all its output in a temporary file until that is sent.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use super::link::Link;
use crate::model::Lsn;
use crate::postgres::Connection;

/// A backlog is at least this share of the most that a call may read.
const LEAST_SHARE: u64 = 16;
/// A call decodes at most this many times as much old WAL as new.
const MOST_REREAD: u64 = 3;
/// A stretch has not paid if its messages are less than this share of its WAL.
const DENSE_SHARE: u64 = 16;
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub fn is_backlog(bytes: u64, most_bytes: u64) -> bool {
    most_bytes > 0 && bytes > most_bytes / LEAST_SHARE
}

#[derive(Deserialize)]
struct Log {
    restart: Lsn,
    confirmed: Lsn,
    flushed: Lsn,
    /// The server's time, in microseconds since 1970.
    now: i64,
}

/// WAL to be read in one call.
pub struct Stretch {
    pub from: Lsn,
    pub until: Lsn,
    /// The slot is confirmed up to `from`.
    pub is_confirmed: bool,
    pub now: i64,
    pub temporary_bytes: u64,
}

pub enum Outcome {
    /// With the bytes of its messages.
    Read(u64),
    /// The server would not or could not, or the reader has stood still.
    Abandoned,
}

pub struct Backlog {
    most_bytes: u64,
    /// Nothing is read by SQL before this. The pause grows while that does not pay.
    not_before: Instant,
    pause: Duration,
    next_look: Instant,
}

impl Log {
    /// `None` also if commits may wait for this connection as for a synchronous standby, which they do only for a stream.
    async fn read(control: &Connection, slot: &str) -> Option<Self> {
        const SQL: &str = "
            SELECT json_build_object('restart', restart_lsn - '0/0', 'confirmed', confirmed_flush_lsn - '0/0',
                'flushed', pg_current_wal_flush_lsn() - '0/0', 'now', (extract(epoch FROM clock_timestamp()) * 1000000)::int8)::text
            FROM pg_replication_slots, lower(current_setting('synchronous_standby_names')) standbys
            WHERE slot_name = $1::text AND restart_lsn IS NOT NULL
              AND strpos(standbys, '*') = 0 AND strpos(standbys, lower(current_setting('application_name'))) = 0";
        // The stream will meet whatever is wrong, and say so.
        control.json(SQL, &[&slot]).await.ok()?.pop()
    }

    fn stretch(&self, from: Lsn, most_bytes: u64) -> Option<Stretch> {
        let (fresh, old) =
            (self.flushed.0.saturating_sub(from.0).min(most_bytes), from.0.saturating_sub(self.restart.0));
        (is_backlog(fresh, most_bytes) && old <= MOST_REREAD * fresh && self.confirmed <= from).then(|| Stretch {
            from,
            until: Lsn(from.0 + fresh),
            is_confirmed: self.confirmed == from,
            now: self.now,
            temporary_bytes: (1 + MOST_REREAD) * most_bytes,
        })
    }
}

impl Backlog {
    pub fn new(most_bytes: u64) -> Self {
        Self { most_bytes, not_before: Instant::now(), pause: FIRST_PAUSE, next_look: Instant::now() }
    }

    fn is_allowed(&self) -> bool {
        self.most_bytes > 0 && Instant::now() >= self.not_before
    }

    pub async fn next_stretch(&self, link: &Link) -> Option<Stretch> {
        self.is_allowed().then_some(())?;
        Log::read(&link.control, &link.slot).await?.stretch(link.position, self.most_bytes)
    }

    /// Whether a busy stream should be left, if it is time to ask.
    pub fn look(&mut self, link: &Link) -> Option<impl Future<Output = bool> + use<>> {
        (self.is_allowed() && Instant::now() >= self.next_look).then_some(())?;
        self.next_look = Instant::now() + LOOK_INTERVAL;
        let (control, slot, from, most_bytes) =
            (Arc::clone(&link.control), link.slot.clone(), link.position, self.most_bytes);
        Some(async move { Log::read(&control, &slot).await.is_some_and(|log| log.stretch(from, most_bytes).is_some()) })
    }

    pub fn put_off(&mut self) {
        self.not_before = Instant::now() + self.pause;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
    }

    pub fn note(&mut self, stretch: &Stretch, outcome: Outcome) {
        match outcome {
            Outcome::Read(bytes) if bytes >= (stretch.until.0 - stretch.from.0) / DENSE_SHARE => {
                self.pause = FIRST_PAUSE
            }
            _ => self.put_off(),
        }
    }
}

#[test]
fn a_stretch_is_bounded_and_is_not_worth_it_when_short_or_far_from_the_restart() {
    let until = |restart, flushed| {
        let log = Log { restart: Lsn(restart), confirmed: Lsn(10_000), flushed: Lsn(flushed), now: 0 };
        log.stretch(Lsn(10_000), 1600).map(|stretch| stretch.until.0)
    };
    assert_eq!(
        [until(10_000, 99_000), until(10_000, 10_500), until(10_000, 10_050)],
        [Some(11_600), Some(10_500), None]
    );
    assert_eq!([until(6_000, 99_000), until(5_000, 99_000), until(6_000, 10_500)], [Some(11_600), None, None]);
}
