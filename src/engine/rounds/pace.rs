//! How much a round reads, and when the next rows may go out.

use std::time::{Duration, Instant};

use super::pause::Pauses;
use crate::config;

const MAX_CHUNKS: usize = 128;
/// The stream has to catch up with each MVCC snapshot, so a blocking snapshot takes as few as it can.
const BLOCKING_CHUNKS: usize = 4096;
/// While a round lasts, changes to its keys wait, and so does DDL.
const ROUND_TIME: Duration = Duration::from_millis(200);
/// With a distant server a round reads for so many times as long as it is idle, or for fewer if changes wait for it.
const READING: u32 = 16;
const FELT_READING: u32 = 2;
const LONGEST_ROUND: Duration = Duration::from_secs(2);
/// Beside a live stream so many chunks may await their commit. Changes wait behind them, and with fewer the snapshot would
/// spend most of its time waiting for commits.
const LIVE_CHUNKS: usize = 4;
const GROWTH: usize = 8;
/// How much of an unused rate limit can be made up for.
const BURST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Pace {
    /// In the round under way, or else in the next. 0 before a table's first.
    chunks: usize,
    /// The rate limit allows the next rows then.
    rested_at: Option<Instant>,
    pauses: Pauses,
    /// The least that a round of this table has taken to open.
    latency: Option<Duration>,
    /// The numbers of the batches that end the last chunks, the oldest first.
    last_batches: [u64; LIVE_CHUNKS],
}

impl Pace {
    pub fn begin_table(&mut self) {
        self.chunks = 0;
        self.latency = None;
    }

    pub fn chunks(&mut self, settings: &config::Snapshot, is_blocking: bool) -> usize {
        self.chunks = if self.chunks == 0 && is_blocking { BLOCKING_CHUNKS } else { self.chunks }.max(settings.threads);
        self.chunks
    }

    /// Sizes the next round by the last. `latency` is what that took to open, and about as much again goes by before the
    /// first rows. `is_felt` if something waited for it. A round that costs a pause of the stream should read for as long.
    pub fn resize(&mut self, took: Duration, latency: Duration, paused: Duration, is_felt: bool) {
        let latency = *self.latency.insert(self.latency.map_or(latency, |least| least.min(latency)));
        let (idle, least) = (latency * 2, if is_felt { Duration::ZERO } else { ROUND_TIME });
        let aim = (idle * if is_felt { FELT_READING } else { READING }).clamp(least, LONGEST_ROUND).max(paused);
        let fitting =
            self.chunks as f64 * aim.as_secs_f64() / took.saturating_sub(idle).max(took / 8).as_secs_f64().max(1e-6);
        self.chunks = (fitting as usize).min(self.chunks * GROWTH).clamp(1, MAX_CHUNKS);
    }

    /// After a round of this many chunks has ended unread.
    pub fn halve(&mut self, chunks: usize) {
        self.chunks = (chunks / 2).max(1);
    }

    pub fn count_rows(&mut self, rows: u64, per_second: Option<u64>, began: Instant) {
        if let Some(rate) = per_second {
            let from = self.rested_at.map_or(began, |at| at.max(began - BURST));
            self.rested_at = Some(from + Duration::from_secs_f64(rows as f64 / rate as f64));
        }
    }

    pub fn rested_at(&self) -> Option<Instant> {
        self.rested_at
    }

    /// No round starts before the rate limit allows it, or right after a pause of the stream.
    pub fn resumes_at(&self) -> Option<Instant> {
        self.rested_at.max(self.pauses.next_at())
    }

    pub fn pauses(&mut self) -> &mut Pauses {
        &mut self.pauses
    }

    /// The batch that must be committed before another chunk goes out beside a live stream.
    pub fn awaited_batch(&self) -> u64 {
        self.last_batches[0]
    }

    pub fn note_batch(&mut self, number: u64) {
        self.last_batches[0] = number;
        self.last_batches.rotate_left(1);
    }
}

#[test]
fn rounds_outlast_their_round_trips_and_shrink_when_the_stream_has_waited() {
    let settled = |latency: u64, paused: u64, is_felt| {
        let (mut pace, ms) = (Pace { chunks: 1, ..Pace::default() }, Duration::from_millis);
        (0..5).for_each(|_| pace.resize(ms(2 * latency + 20 * pace.chunks as u64), ms(latency), ms(paused), is_felt));
        pace.chunks
    };
    assert_eq!([settled(1, 0, false), settled(1, 0, true), settled(1, 410, true)], [10, 1, 20]);
    assert_eq!([settled(41, 0, false), settled(41, 0, true), settled(1000, 0, false)], [65, 8, 100]);
}
