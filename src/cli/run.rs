//! `pgwake run`.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::Settings;
use crate::config::{Config, Purpose};
use crate::error::{Result, fatal, misconfigured};
use crate::pipeline::Output;
use crate::worker;

#[derive(clap::Args)]
pub struct Arguments {
    /// A connector's configuration: flat JSON, Kafka Connect's register JSON, or .properties
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Prints events as JSON lines from a temporary slot, with no Kafka and no registry
    #[arg(long)]
    stdout: bool,
    #[command(flatten)]
    settings: Settings,
}

pub async fn execute(arguments: Arguments) -> Result<()> {
    let (output, purpose) =
        if arguments.stdout { (Output::Stdout, Purpose::Local) } else { (Output::Kafka, Purpose::Publish) };
    let connectors =
        arguments.files.iter().map(|file| arguments.settings.load(file, purpose)).collect::<Result<Vec<_>>>()?;
    for (index, (_, config)) in connectors.iter().enumerate().filter(|_| output == Output::Kafka) {
        connectors[..index].iter().try_for_each(|(_, earlier)| check_apart(earlier, config))?;
    }
    let stop = stop_on_signal()?;
    let several = connectors.len() > 1;
    let mut running = JoinSet::new();
    for (properties, config) in connectors {
        let span = if several { tracing::info_span!("connector", name = config.name) } else { tracing::Span::none() };
        span.in_scope(|| config.warnings.iter().for_each(|warning| tracing::warn!("{warning}")));
        let (stop, name) = (stop.clone(), config.name.clone());
        let life = async move { worker::supervise(&properties, Arc::new(config), output, Arc::default(), stop).await };
        running.spawn(async move {
            life.instrument(span).await.map_err(|error| if several { error.context(name) } else { error })
        });
    }
    // One connector's failure leaves the others running, and decides the exit status.
    let mut outcome = Ok(());
    while let Some(ended) = running.join_next().await {
        if let Err(error) = ended.unwrap_or_else(|error| Err(fatal!("internal error: {error}"))) {
            if !running.is_empty() || outcome.is_err() {
                tracing::error!("{error}");
            }
            outcome = outcome.and(Err(error));
        }
    }
    outcome
}

fn check_apart(one: &Config, other: &Config) -> Result<()> {
    if one.name == other.name {
        return Err(misconfigured!("name: two connectors are named {}; give each its own", one.name));
    }
    if one.capture.slot == other.capture.slot && one.database.hosts == other.database.hosts {
        return Err(misconfigured!(
            "slot.name: {} and {} both use the slot {}; give each its own",
            one.name,
            other.name,
            one.capture.slot
        ));
    }
    Ok(())
}

/// A second signal ends the process at once, which loses nothing either.
fn stop_on_signal() -> Result<watch::Receiver<bool>> {
    let listen = |kind| signal(kind).map_err(|error| fatal!("cannot listen for signals: {error}"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let (sender, stop) = watch::channel(false);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if sender.send_replace(true) {
                std::process::exit(1);
            }
            tracing::info!("stopping");
        }
    });
    Ok(stop)
}
