//! Timing a connector from outside, without consuming what it writes.
//!
//! The clock starts at the last look that finds the topic empty, and stops at the first look that
//! finds the last record committed. For a backlog it starts when the slot is first in use, because a server may decode
//! much before it sends anything.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Result;
use crate::cpu::Processes;
use crate::kafka::Ends;

pub const PERIOD: Duration = Duration::from_millis(10);
/// Markers take offsets too, so the expected offset may be reached with a last few records still to come.
const SETTLE: Duration = Duration::from_millis(400);
/// Covers the decoding of a very large transaction, which publishes nothing until its end, and thousands of tables.
const STALL: Duration = Duration::from_secs(900);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    topic: String,
    #[arg(long)]
    events: u64,
    /// Starts the clock at the launch.
    #[arg(long)]
    from_launch: bool,
    #[arg(long)]
    slot: Option<String>,
    #[command(flatten)]
    processes: Processes,
}

pub fn run(options: &Options) -> Result<Value> {
    let ends = Ends::open(&options.topic)?;
    let mut slot = options.slot.as_ref().map(|name| crate::connect().map(|client| (name, client))).transpose()?;
    let mut is_decoding = || -> Result<bool> {
        let Some((name, client)) = &mut slot else { return Ok(false) };
        Ok(client.query_one("SELECT active FROM pg_replication_slots WHERE slot_name = $1::text", &[name])?.get(0))
    };
    println!("ready");
    // The connector's process may not exist until now, so its id comes on standard input.
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let processes = options.processes.with("connector", line.trim().parse()?);

    let launched = Instant::now();
    let mut started = launched;
    while !options.from_launch && ends.written()? == 0 && !is_decoding()? {
        started = Instant::now();
        if launched.elapsed() > STALL {
            return Err(format!("nothing was written to {}", options.topic).into());
        }
        sleep(PERIOD);
    }
    let before = processes.sample()?;

    let (mut committed, mut moved, mut after) = (0, Instant::now(), Vec::new());
    loop {
        let now = ends.committed()?;
        if now != committed {
            (committed, moved) = (now, Instant::now());
            if committed >= options.events {
                after = processes.sample()?;
            }
        }
        if committed >= options.events && moved.elapsed() > SETTLE && ends.written()? == committed {
            break;
        }
        if moved.elapsed() > STALL {
            return Err(format!("{} stays at offset {committed} of {}", options.topic, options.events).into());
        }
        sleep(PERIOD);
    }
    Ok(json!({
        "seconds": (moved - started).as_secs_f64(),
        "startup_seconds": (started - launched).as_secs_f64(),
        "cpu_seconds": processes.used(&before, &after),
    }))
}
