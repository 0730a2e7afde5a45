//! Waiting until the slot can be streamed from.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::source::Source;
use crate::config::Config;
use crate::error::{Result, transient};
use crate::metrics::Metrics;
use crate::postgres::Connection;
use crate::postgres::slot::Slot;

/// The slot, once nothing else uses it. A killed instance's WAL sender takes a moment to notice.
pub async fn free_slot(config: &Config, source: &Source, metrics: &Metrics) -> Result<Option<Slot>> {
    metrics.awaits("the slot, which is in use by another server process");
    let (started, mut said) = (Instant::now(), false);
    loop {
        let slot = Slot::find(&source.control, &source.slot).await?;
        let Some(holder) = slot.as_ref().and_then(|slot| slot.holder) else { return Ok(slot) };
        let message = format!("the slot {} is in use by the server process {holder}", source.slot);
        if started.elapsed() >= config.capture.slot_patience {
            return Err(transient!("{message}; stop the other consumer, or choose another slot.name"));
        }
        if started.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut said, true) {
            tracing::warn!("{message}; waiting for it");
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// Waits until the slot has been free for a while. An instance that catches up by SQL lets go of it between two calls.
pub async fn abandoned_slot(config: &Config, source: &Source, metrics: &Metrics) -> Result<()> {
    let mut held_at = Instant::now();
    while held_at.elapsed() < Duration::from_secs(2) {
        if Slot::find(&source.control, &source.slot).await?.is_some_and(|slot| slot.holder.is_some()) {
            free_slot(config, source, metrics).await?;
            held_at = Instant::now();
        }
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// While the primary is away, one of several hosts, or the same address, may lead to a standby.
pub async fn await_primary(standby: &Connection, slot: &str, metrics: &Metrics) -> Result<()> {
    let was_on_primary = metrics.lock().was_on_primary;
    match Slot::find(standby, slot).await?.map_or(was_on_primary, |slot| slot.is_copy) {
        true => Err(transient!(
            "only a standby answers, and the slot {slot} cannot be read there; bring the primary back, or promote the standby"
        )),
        false => Ok(()),
    }
}
