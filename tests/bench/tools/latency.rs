//! The time from the return of a commit to the record's arrival at a `read_committed` consumer.
//!
//! Writers keep to a fixed schedule however far the connector falls behind, and share the consumer's clock.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::BaseConsumer;
use serde_json::{Value, json};

use crate::kafka::{self, Ends};
use crate::watch::PERIOD;
use crate::{Result, connect, join};

/// Enough to keep to the schedule while some wait for the disk.
const WRITERS: usize = 8;
/// A connector that is still behind after this long is measured as it is.
const CATCH_UP: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// The schema of an empty `orders`.
    #[arg(long)]
    schema: String,
    #[arg(long)]
    topic: String,
    /// Transactions a second.
    #[arg(long)]
    rate: u32,
    /// Seconds between the connector's catching up and the first commit that counts.
    #[arg(long, default_value_t = 0.0)]
    warm_up: f64,
    #[arg(long, required_unless_present = "during")]
    seconds: Option<f64>,
    /// Counts the commits made while a snapshot fills this topic.
    #[arg(long, requires = "rows", conflicts_with_all = ["seconds", "warm_up"])]
    during: Option<String>,
    /// The size of that snapshot.
    #[arg(long)]
    rows: Option<u64>,
}

#[derive(Default)]
struct Progress {
    taken: AtomicU64,
    committed: AtomicU64,
    received: AtomicU64,
    stop_writing: AtomicBool,
    stop_reading: AtomicBool,
}

/// When each id was committed.
fn write(
    mut client: postgres::Client,
    gap: Duration,
    start: Instant,
    progress: &Progress,
) -> Result<Vec<(u64, Instant)>> {
    let (insert, mut commits) = (client.prepare("SELECT make_orders($1, $1)")?, Vec::new());
    while !progress.stop_writing.load(Relaxed) {
        let id = progress.taken.fetch_add(1, Relaxed);
        sleep((start + gap * u32::try_from(id)?).saturating_duration_since(Instant::now()));
        client.execute(&insert, &[&i64::try_from(id)?])?;
        commits.push((id, Instant::now()));
        progress.committed.fetch_add(1, Relaxed);
    }
    Ok(commits)
}

/// A key is five bytes of framing, and then the id as a zigzag varint.
fn id_in(key: &[u8]) -> Option<u64> {
    Some(key.get(5..)?.iter().rev().fold(0, |id, byte| id << 7 | u64::from(byte & 0x7f)) >> 1)
}

/// When each id arrived.
fn read(consumer: &BaseConsumer, progress: &Progress) -> Result<HashMap<u64, Instant>> {
    let mut arrivals = HashMap::with_capacity(1 << 16);
    while !progress.stop_reading.load(Relaxed) {
        if let Some(record) = consumer.poll(Duration::from_millis(50)).transpose()? {
            let id = record.key().and_then(id_in).ok_or("a record has no key")?;
            if arrivals.insert(id, Instant::now()).is_some() {
                return Err(format!("the row {id} arrived twice").into());
            }
            progress.received.fetch_add(1, Relaxed);
        }
    }
    Ok(arrivals)
}

fn wait(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<Instant> {
    let started = Instant::now();
    while !is_done()? {
        if started.elapsed() > PATIENCE {
            return Err(format!("gave up waiting for {what}").into());
        }
        sleep(PERIOD);
    }
    Ok(Instant::now())
}

/// Lasts until the end of the time in which commits count.
fn window(options: &Options, snapshot: Option<&Ends>, progress: &Progress) -> Result<Range<Instant>> {
    if let Some((ends, rows)) = snapshot.zip(options.rows) {
        let start = wait("the snapshot to start", || Ok(ends.written()? > 0))?;
        return Ok(start..wait("the snapshot to end", || Ok(ends.committed()? >= rows))?);
    }
    let first = wait("the first record", || Ok(progress.received.load(Relaxed) > 0))?;
    // What was written while the connector started is a backlog, and says nothing about latency.
    wait("the connector to catch up", || {
        let behind = progress.committed.load(Relaxed).saturating_sub(progress.received.load(Relaxed));
        Ok(behind < u64::from(options.rate) / 2 || first.elapsed() > CATCH_UP)
    })?;
    sleep(Duration::try_from_secs_f64(options.warm_up)?);
    let start = Instant::now();
    sleep(Duration::try_from_secs_f64(options.seconds.unwrap_or_default())?);
    Ok(start..Instant::now())
}

pub fn run(options: &Options) -> Result<Value> {
    let gap = Duration::from_secs(1).checked_div(options.rate).ok_or("the rate must not be 0")?;
    let client = |_| {
        let mut client = connect()?;
        client.batch_execute(&format!("SET search_path = {}", options.schema))?;
        Ok(client)
    };
    let clients = (0..WRITERS).map(client).collect::<Result<Vec<_>>>()?;
    Ends::open(&options.topic)?;
    let snapshot = options.during.as_deref().map(Ends::open).transpose()?;
    let (consumer, progress) = (&kafka::consume(&options.topic, false)?, &Progress::default());
    println!("ready");

    let start = Instant::now();
    let (window, commits, arrivals) = std::thread::scope(|scope| -> Result<_> {
        let reader = scope.spawn(|| read(consumer, progress));
        let writers = clients.into_iter().map(|client| scope.spawn(move || write(client, gap, start, progress)));
        let writers: Vec<_> = writers.collect();
        let window = window(options, snapshot.as_ref(), progress);
        progress.stop_writing.store(true, Relaxed);
        let commits: Vec<_> = writers.into_iter().map(join).collect();
        let is_complete = || progress.received.load(Relaxed) >= progress.committed.load(Relaxed);
        let drained = wait("the last record", || Ok(window.is_err() || reader.is_finished() || is_complete()));
        progress.stop_reading.store(true, Relaxed);
        let (arrivals, commits) = (join(reader)?, commits.into_iter().collect::<Result<Vec<_>>>()?.concat());
        drained?;
        Ok((window?, commits, arrivals))
    })?;

    let mut delays = Vec::new();
    for (id, committed) in &commits {
        let arrived = arrivals.get(id).ok_or_else(|| format!("the row {id} never arrived"))?;
        if window.contains(committed) {
            delays.push(arrived.saturating_duration_since(*committed));
        }
    }
    if delays.is_empty() {
        return Err("no commit fell in the measured time; use more rows or seconds".into());
    }
    delays.sort();
    let percentile = |rank: usize| delays[(delays.len() * rank).div_ceil(100) - 1].as_secs_f64() * 1000.0;
    Ok(json!({
        "p50_ms": percentile(50),
        "p99_ms": percentile(99),
        "max_ms": percentile(100),
        "commits": delays.len(),
        "commits_per_second": delays.len() as f64 / (window.end - window.start).as_secs_f64(),
    }))
}
