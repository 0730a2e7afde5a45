//! From a configuration to a running session: checks first, then the offset, the publication and the slot.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ledger::{Ledger, report_divergence};
use super::preflight::{self, Preflight};
use super::publisher::Publisher;
use super::session::{Session, Source};
use super::sink::{Destination, Sink};
use super::stdout::Stdout;
use super::survey::Occasion;
use super::{Output, blocking};
use crate::config::{Config, Converters, PublicationMode, SnapshotMode};
use crate::error::{Error, Kind, Result, fatal, transient};
use crate::event::{Encoder, Setting};
use crate::kafka::Cluster;
use crate::kafka::offsets::OffsetStore;
use crate::kafka::producer::KafkaWriter;
use crate::kafka::topics::Topics;
use crate::model::checkpoint::Checkpoint;
use crate::model::offset::OffsetCodec;
use crate::model::{Lsn, Position};
use crate::postgres::catalog::Catalog;
use crate::postgres::fitness::{APPLICATION, Room};
use crate::postgres::publication::{self, Change};
use crate::postgres::replication::{Export, Replication, System};
use crate::postgres::server::Server;
use crate::postgres::slot::Slot;
use crate::postgres::{Connection, Connector};
use crate::registry::Registry;
use crate::vitals::Vitals;

/// Starts the names of the slot and the publication that last only as long as a `--stdout` run.
const TEMPORARY: &str = "pgwake_stdout_";

/// How long a first start may spend on warnings about schemas.
const SCHEMA_PATIENCE: Duration = Duration::from_secs(10);

/// `None` if a snapshot-only connector has nothing left to do.
pub async fn start(
    config: Arc<Config>,
    output: Output,
    is_retry: bool,
    cluster: &Cluster,
    vitals: &Arc<Vitals>,
) -> Result<Option<Session>> {
    let (connector, control) = Connector::choose(&config.database, APPLICATION).await?;
    if !is_retry {
        connector.refuse_shared_sessions(&control).await?;
    }
    let (server, room) = (Server::read(&control).await?, Room::read(&control).await?);
    Error::all(Kind::Fatal, &server.problems())?;
    room.warnings(&server.user).iter().filter(|_| !is_retry).for_each(|warning| tracing::warn!("{warning}"));
    let crowded = |error: Error| room.lack_of_senders().map_or(error.clone(), |lack| Error::new(error.kind, lack));
    let mut replication = Replication::connect(&connector)
        .await
        .map_err(|error| if error.has_sqlstate("53300") { crowded(error) } else { error })?;
    let system = replication.identify().await?;
    let source = name_source(&config, output, connector, control, server).await?;
    let catalog = source.catalog();
    if !config.capture.identities.is_empty() {
        publication::set_identities(&source.control, &catalog.candidates(&config.capture).await?, &config.capture)
            .await?;
    }

    let converters = if output == Output::Kafka { config.converters.clone() } else { Converters::readable() };
    let setting = Setting {
        database: config.database.name.clone(),
        run_id: uuid::Uuid::now_v7().to_string(),
        money_digits: source.control.money_digits,
    };
    let registries = [Registry::of(&converters.key)?, Registry::of(&converters.value)?];
    let encoder = Encoder::new(config.clone(), converters, setting);
    let preflight = preflight::check(catalog, &source.server, &config, source.publication_mode, &encoder).await?;
    for registry in registries.iter().flatten() {
        registry.ping().await?;
    }
    if is_retry {
        // If another instance has taken over meanwhile, it must not be fenced in turn.
        free_slot(&config, &source).await?;
    }
    let (destination, stored): (Box<dyn Destination>, _) = match output {
        Output::Kafka => open_kafka(&config, cluster, &preflight).await?,
        Output::Stdout => (Box::new(Stdout), None),
    };

    if let Some(done) = stored
        .as_ref()
        .filter(|stored| config.snapshot.mode == SnapshotMode::InitialOnly && !stored.in_first_snapshot())
    {
        if done.state.owns_slot && Slot::find(&source.control, &source.slot).await?.is_some() {
            Slot::drop(&source.control, &source.slot).await?;
        }
        tracing::info!("the snapshot is complete, and snapshot.mode is initial_only");
        return Ok(None);
    }
    Error::all(Kind::Fatal, &preflight.obstacles(&config, stored.as_ref()))?;
    if let Some(lack) = room.lack_of_slots()
        && Slot::find(&source.control, &source.slot).await?.is_none()
    {
        return Err(transient!("{lack}"));
    }
    // Only topics that another program has written can hold other schemas than a table's history explains.
    if !is_retry && stored.as_ref().is_none_or(|stored| stored.tables.is_empty()) {
        let review =
            preflight::schemas::review(&config, &preflight, &encoder, registries.each_ref().map(Option::as_ref));
        tokio::time::timeout(SCHEMA_PATIENCE, review).await.unwrap_or_default().warn();
    }
    let (checkpoint, export, occasion) =
        attach(&config, &source, &mut replication, &system, &preflight.change, stored).await?;
    checkpoint.tables.values().for_each(report_divergence);

    // A reader holds its lock until the session takes its rows. If DDL queued behind that lock and the
    // session behind the DDL, the application would wait for ever, in a cycle that the server cannot see.
    source.control.run("SET lock_timeout = 2000").await?;
    let publisher = Publisher::new(encoder, registries, Sink::spawn(destination, config.queue_bytes)?, vitals.clone());
    let mut session = Session::new(config, source, replication, Ledger::new(checkpoint), publisher, cluster.clone());
    session.survey(occasion).await?;
    if let Some(export) = export {
        session.share_snapshot(&export).await?;
    }
    if output == Output::Kafka {
        session.listen_for_signals().await?;
    }
    // Commits the slot's position at once. Without it, a crash would look like a slot of unknown origin.
    session.flush(true).await?;
    Ok(Some(session))
}

/// Picks the slot and the publication. A `--stdout` run changes no publication but its own.
async fn name_source(
    config: &Config,
    output: Output,
    connector: Connector,
    control: Connection,
    server: Server,
) -> Result<Source> {
    let capture = &config.capture;
    let (mut slot, mut publication, mut publication_mode) =
        (capture.slot.clone(), capture.publication.clone(), capture.publication_mode);
    let temporary = output == Output::Stdout;
    if temporary {
        slot = format!("{TEMPORARY}{}", server.backend);
        if !control.is_standby {
            publication::drop_orphans(&control, TEMPORARY).await?;
        }
        let catalog = Catalog { connection: &control, publication: &publication };
        if Change::plan(catalog, &catalog.candidates(capture).await?, capture, publication_mode).await?.is_needed() {
            (publication, publication_mode) = (slot.clone(), PublicationMode::Filtered);
        } else {
            publication_mode = PublicationMode::Disabled;
        }
    }
    Ok(Source { connector, control, server, slot, publication, publication_mode, temporary })
}

async fn open_kafka(
    config: &Arc<Config>,
    cluster: &Cluster,
    preflight: &Preflight,
) -> Result<(Box<dyn Destination>, Option<Checkpoint>)> {
    let (config, cluster, routes) = (config.clone(), cluster.clone(), preflight.routes.clone());
    blocking(move || {
        let topics = Topics::connect(&cluster)?;
        topics.check(routes.iter().map(|route| &**route))?;
        let partitions = topics.prepare_offsets()?;
        let mut writer =
            KafkaWriter::open(&cluster, topics, &config.name, OffsetCodec::new(&config.name, &config.events.prefix))?;
        let stored = OffsetStore::open(&cluster, partitions)?.load(&mut writer.codec, &config)?;
        Ok((Box::new(writer) as _, stored))
    })
    .await
}

/// The slot, once nothing else uses it. A killed instance's WAL sender takes a moment to notice.
async fn free_slot(config: &Config, source: &Source) -> Result<Option<Slot>> {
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

/// Why streaming from the offset would miss changes, if it would.
async fn find_gap(
    stored: &Checkpoint,
    slot: Option<&Slot>,
    system: &System,
    replication: &mut Replication,
) -> Result<Option<String>> {
    let (state, lsn) = (&stored.state, stored.position.lsn);
    if state.system != system.id {
        return Ok(Some(format!(
            "the offset belongs to the database system {}, and this is {}",
            state.system, system.id
        )));
    }
    if state.timeline != system.timeline {
        let fork = if state.timeline < system.timeline {
            replication.end_of_timeline(state.timeline, system.timeline).await?
        } else {
            None
        };
        if fork.is_none_or(|fork| {
            fork < lsn.max(state.read_through)
                || stored.position.within.as_ref().is_some_and(|within| fork <= within.commit)
        }) {
            return Ok(Some(format!(
                "the offset is at {lsn} on timeline {}, and this server's timeline {} lacks changes that were published",
                state.timeline, system.timeline
            )));
        }
    }
    Ok(match slot {
        None => Some(format!("the offset is at {lsn}, but the slot no longer exists")),
        Some(slot) if slot.invalidated => Some(format!(
            "the offset is at {lsn}, but the server has invalidated the slot (see max_slot_wal_keep_size)"
        )),
        Some(slot) => slot
            .confirmed
            .filter(|&confirmed| confirmed > lsn)
            .map(|confirmed| format!("the offset is at {lsn}, but the slot is ahead of it at {confirmed}")),
    })
}

/// Fails at a gap, unless the configuration allows for it. Then it gives the gap.
pub(super) async fn judge_gap(
    config: &Config,
    name: &str,
    stored: Option<&Checkpoint>,
    slot: Option<&Slot>,
    system: &System,
    replication: &mut Replication,
    missing_publication: Option<&str>,
) -> Result<Option<String>> {
    let gap = match stored {
        Some(stored) => find_gap(stored, slot, system, replication).await?,
        None => slot.filter(|slot| slot.invalidated).map(|_| "the server has invalidated the slot".into()),
    };
    let gap =
        gap.or_else(|| stored.and(missing_publication).map(|name| format!("the publication {name} no longer exists")));
    let expected = config.capture.slot_may_be_gone && slot.is_none();
    match gap {
        Some(gap) if !expected && !matches!(config.snapshot.mode, SnapshotMode::WhenNeeded | SnapshotMode::Always) => {
            Err(fatal!(
                "slot {name}: {gap}, so changes would be missed; set snapshot.mode=when_needed to make a new slot and read the tables again"
            ))
        }
        gap => Ok(gap),
    }
}

/// Sets up the publication and the slot, and decides where the session starts.
async fn attach(
    config: &Config,
    source: &Source,
    replication: &mut Replication,
    system: &System,
    change: &Change,
    stored: Option<Checkpoint>,
) -> Result<(Checkpoint, Option<Export>, Occasion)> {
    let (control, name) = (&source.control, &source.slot);
    let mut slot = free_slot(config, source).await?;
    let missing_publication = change.creates.then_some(&*source.publication);
    let gap = judge_gap(config, name, stored.as_ref(), slot.as_ref(), system, replication, missing_publication).await?;
    if let Some(gap) = &gap {
        tracing::warn!("slot {name}: {gap}; starting from a new slot");
        if slot.take().is_some() {
            Slot::drop(control, name).await?;
        }
    }
    // The publication must be older than anything that the slot decodes.
    change.apply(control, &source.server).await?;

    let occasion = match (&stored, &gap) {
        (None, _) => Occasion::FirstStart,
        (_, None) => Occasion::Restart,
        _ => Occasion::AfterGap,
    };
    let mut checkpoint = stored.unwrap_or_default();
    let mut export = None;
    match slot {
        None => {
            let failover = config.capture.slot_failover && !source.temporary;
            let can_fail_over = source.server.version >= 170_000 && !control.is_standby;
            if failover && !can_fail_over {
                tracing::warn!("slot.failover: has no effect here; it needs a primary of PostgreSQL 17 or later");
            }
            tracing::info!("creating the slot {name}, which waits for the transactions that are writing now");
            let created =
                export.insert(replication.create_slot(name, source.temporary, failover && can_fail_over).await?);
            checkpoint.position = Position { lsn: created.lsn, ..Position::default() };
            (checkpoint.state.owns_slot, checkpoint.state.read_through) = (true, Lsn(0));
        }
        Some(slot) if occasion == Occasion::FirstStart => {
            // pgoutput fails on changes from before its publication, which a snapshot covers anyway.
            let published_from = if change.creates { control.durable_mark().await? } else { Lsn(0) };
            checkpoint.position.lsn = slot.confirmed.unwrap_or_default().max(published_from);
        }
        Some(_) => {}
    }
    (checkpoint.state.system, checkpoint.state.timeline) = (system.id.clone(), system.timeline);
    Ok((checkpoint, export, occasion))
}
