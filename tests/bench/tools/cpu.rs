//! Processor time, from `/proc`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Result;

/// Linux's USER_HZ.
const TICKS_PER_SECOND: f64 = 100.0;

/// A process's parent, and the ticks used by the process and by the children that it has reaped.
fn stat(pid: u32) -> Option<(u32, u64)> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = text.rsplit_once(')')?.1.split_whitespace().collect();
    let ticks = fields.get(11..15)?.iter().map(|field| field.parse::<u64>().ok()).sum::<Option<u64>>()?;
    Some((fields[1].parse().ok()?, ticks))
}

/// The seconds used by each process together with its children, since PostgreSQL works in those.
fn seconds(pids: &[u32]) -> Result<Vec<f64>> {
    let all = std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let all: Vec<_> = all.filter_map(stat).collect();
    let family = |&pid: &u32| {
        let (_, own) = stat(pid).ok_or_else(|| format!("the process {pid} has ended"))?;
        let children: u64 = all.iter().filter(|(parent, _)| *parent == pid).map(|(_, ticks)| ticks).sum();
        Ok((own + children) as f64 / TICKS_PER_SECOND)
    };
    pids.iter().map(family).collect()
}

#[derive(clap::Args)]
pub struct Processes {
    /// A process whose time to report, as NAME=PID.
    #[arg(long = "process", value_parser = named_pid)]
    named: Vec<(String, u32)>,
}

fn named_pid(text: &str) -> Result<(String, u32)> {
    let (name, pid) = text.split_once('=').ok_or("expected NAME=PID")?;
    Ok((name.into(), pid.parse()?))
}

impl Processes {
    pub fn with(&self, name: &str, pid: u32) -> Self {
        Self { named: self.named.iter().cloned().chain([(name.into(), pid)]).collect() }
    }

    pub fn sample(&self) -> Result<Vec<f64>> {
        seconds(&self.named.iter().map(|(_, pid)| *pid).collect::<Vec<_>>())
    }

    /// The seconds that each used between two samples, by name.
    pub fn used(&self, before: &[f64], after: &[f64]) -> Value {
        let spans = before.iter().zip(after).map(|(before, after)| after - before);
        self.named.iter().map(|(name, _)| name.clone()).zip(spans).collect()
    }
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    pid: u32,
    #[arg(long)]
    seconds: f64,
}

pub fn run(options: &Options) -> Result<Value> {
    let (before, started) = (seconds(&[options.pid])?[0], Instant::now());
    std::thread::sleep(Duration::try_from_secs_f64(options.seconds)?);
    let used = seconds(&[options.pid])?[0] - before;
    Ok(json!({ "core_percent": 100.0 * used / started.elapsed().as_secs_f64() }))
}
