//! A connector's life: sessions, and the pauses between them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::config::{Config, Properties, Purpose};
use crate::error::{Kind, Result};
use crate::pipeline::{self, Output};
use crate::vitals::Vitals;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// A session that lasted this long was a recovery, and the next failure is a new one.
const HEALTHY: Duration = Duration::from_secs(30);

/// Runs a connector until it is stopped or fails for good.
///
/// A failure before the first session is under way is final, so that a wrong address is reported
/// and not retried. Later, a transient failure leads to a new session from the committed offset.
pub async fn supervise(
    properties: &Properties,
    mut config: Arc<Config>,
    output: Output,
    vitals: Arc<Vitals>,
    mut stop: watch::Receiver<bool>,
) -> Result<()> {
    let (mut has_run, mut failures) = (false, 0_u64);
    loop {
        let mut started = None;
        let Err(error) = pipeline::run(config.clone(), output, has_run, vitals.clone(), stop.clone(), || {
            started = Some(Instant::now())
        })
        .await
        else {
            return Ok(());
        };
        has_run |= started.is_some();
        failures = if started.is_some_and(|at| at.elapsed() >= HEALTHY) { 1 } else { failures + 1 };
        // A temporary slot has gone with its session.
        let can_resume = has_run && output == Output::Kafka && error.kind == Kind::Transient;
        if !can_resume || *stop.borrow() || config.max_retries.is_some_and(|limit| failures > limit) {
            return Err(error);
        }
        let pause = (FIRST_PAUSE * (1 << (failures - 1).min(10))).min(config.retry_wait);
        tracing::warn!("{error}; resuming from the committed offset in {:.1} s", pause.as_secs_f64());
        tokio::select! {
            () = sleep(pause) => {}
            () = pipeline::stopped(&mut stop) => return Ok(()),
        }
        // Providers are asked again, since a password may have been rotated.
        match Config::parse(properties, Purpose::Publish) {
            Ok(fresh) => config = Arc::new(fresh),
            Err(error) => tracing::warn!("the configuration could not be read again, so the last one is kept: {error}"),
        }
    }
}
