//! Where a session starts in the log: the offset against the slot, and what to do about a gap between them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::session::Source;
use super::survey::Occasion;
use super::takeover;
use crate::config::{Config, SnapshotMode};
use crate::error::{Result, fatal, transient};
use crate::model::checkpoint::Checkpoint;
use crate::model::{Lsn, Position};
use crate::postgres::Connection;
use crate::postgres::publication::Change;
use crate::postgres::replication::{Export, Replication, System};
use crate::postgres::slot::Slot;
use crate::vitals::Vitals;

pub struct Attached {
    pub checkpoint: Checkpoint,
    /// The snapshot of a slot that was made just now.
    pub export: Option<Export>,
    pub occasion: Occasion,
}

/// The slot, once nothing else uses it. A killed instance's WAL sender takes a moment to notice.
pub async fn free_slot(config: &Config, source: &Source, vitals: &Vitals) -> Result<Option<Slot>> {
    vitals.awaits("the slot, which is in use by another server process");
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

/// While the primary is away, one of several hosts, or the same address, may lead to a standby.
pub async fn await_primary(standby: &Connection, slot: &str, vitals: &Vitals) -> Result<()> {
    let was_on_primary = vitals.lock().was_on_primary;
    match Slot::find(standby, slot).await?.map_or(was_on_primary, |slot| slot.is_copy) {
        true => Err(transient!(
            "only a standby answers, and the slot {slot} cannot be read there; bring the primary back, or promote the standby"
        )),
        false => Ok(()),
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
        let is_beyond = |fork: Lsn| {
            fork < lsn.max(state.read_through)
                || stored.position.within.as_ref().is_some_and(|within| fork <= within.commit)
        };
        // A session on a standby streams across a promotion, and confirms what it reads there.
        let has_followed = |fork: Lsn| state.standby && slot.is_some_and(|slot| slot.confirmed > Some(fork));
        if fork.is_none_or(|fork| is_beyond(fork) && !has_followed(fork)) {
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

/// The gap that a start would accept. One that it would not is an error.
pub async fn judge_gap(
    config: &Config,
    name: &str,
    stored: Option<&Checkpoint>,
    slot: Option<&Slot>,
    system: &System,
    replication: &mut Replication,
    missing_publication: Option<&str>,
) -> Result<Option<String>> {
    let gap = match stored {
        Some(stored) if stored.is_debeziums() => takeover::find_gap(stored, config, slot, system.end),
        Some(stored) => find_gap(stored, slot, system, replication).await?,
        None => slot.filter(|slot| slot.invalidated).map(|_| "the server has invalidated the slot".into()),
    };
    let gap =
        gap.or_else(|| stored.and(missing_publication).map(|name| format!("the publication {name} no longer exists")));
    // Debezium too would begin an unfinished snapshot anew, and for initial_only it has no slot.
    let starts_over = stored.is_some_and(|stored| stored.is_debeziums() && stored.in_first_snapshot());
    let is_accepted = (config.capture.slot_may_be_gone || starts_over) && slot.is_none()
        || config.capture.reattach.is_some()
        || matches!(config.snapshot.mode, SnapshotMode::WhenNeeded | SnapshotMode::Always);
    match gap {
        Some(gap) if !is_accepted => Err(fatal!(
            "slot {name}: {gap}, so changes would be missed; run `pgwake reattach` to go on from a new slot and repair the topics, or set snapshot.mode=when_needed to read the tables again"
        )),
        gap => Ok(gap),
    }
}

/// Sets up the publication and the slot, and decides where the session starts. `None` if it was to
/// reattach, and there is no gap.
pub async fn attach(
    config: &Config,
    source: &Source,
    replication: &mut Replication,
    change: &Change,
    stored: Option<Checkpoint>,
    vitals: &Vitals,
) -> Result<Option<Attached>> {
    let (control, name, reattaches) = (&source.control, &source.slot, config.capture.reattach.is_some());
    let mut slot = free_slot(config, source, vitals).await?;
    vitals.awaits("the publication and the slot; a new slot waits for the transactions that are writing now");
    let system = replication.identify().await?;
    let missing_publication = change.creates.then_some(&*source.publication);
    let gap =
        judge_gap(config, name, stored.as_ref(), slot.as_ref(), &system, replication, missing_publication).await?;
    let occasion = match (&stored, &gap) {
        (None, _) | (_, None) if reattaches => return Ok(None),
        (None, _) => Occasion::FirstStart,
        (Some(stored), gap) if stored.is_debeziums() => Occasion::Takeover { after_gap: gap.is_some() },
        (_, None) => Occasion::Restart,
        _ => Occasion::AfterGap,
    };
    let mut checkpoint = stored.unwrap_or_default();
    let is_elsewhere = occasion == Occasion::AfterGap && checkpoint.state.system != system.id;
    if let Some(gap) = &gap {
        // A slot that was made for the purpose, as after an upgrade, has the changes since then.
        let serves = |slot: &mut Slot| {
            let is_later = is_elsewhere || slot.confirmed > Some(checkpoint.position.lsn);
            reattaches && is_later && !slot.invalidated && !change.creates
        };
        if slot.take_if(|slot| !serves(slot)).is_some() {
            Slot::drop(control, name).await?;
        }
        tracing::warn!("slot {name}: {gap}; starting from {} slot", if slot.is_some() { "that" } else { "a new" });
        checkpoint.position = Position::default();
        checkpoint.state.read_through = Lsn(0);
        checkpoint.state.takeover.take_if(|_| occasion == Occasion::AfterGap);
    }
    // The publication must be older than anything that the slot decodes.
    change.apply(control, &source.server).await?;
    if is_elsewhere {
        find_tables_by_name(&mut checkpoint, config, source).await?;
    }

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
            (checkpoint.position.lsn, checkpoint.state.owns_slot) = (created.lsn, true);
        }
        Some(slot) => {
            // pgoutput fails on changes from before its publication, which a snapshot covers anyway.
            let published_from = if change.creates { control.durable_mark().await? } else { Lsn(0) };
            checkpoint.position.reach(slot.confirmed.unwrap_or_default().max(published_from));
        }
    }
    let state = &mut checkpoint.state;
    if let (Some(takeover), Occasion::Takeover { .. }) = (&mut state.takeover, occasion) {
        takeover.until = system.end;
    }
    (state.system, state.timeline, state.standby) = (system.id, system.timeline, control.is_standby);
    Ok(Some(Attached { checkpoint, export, occasion }))
}

/// In another database system the same tables have other oids, files and fingerprints.
async fn find_tables_by_name(checkpoint: &mut Checkpoint, config: &Config, source: &Source) -> Result<()> {
    let candidates = source.catalog().candidates(&config.capture).await?;
    let oids: Vec<_> = candidates.iter().filter(|table| table.wanted && table.published).map(|it| it.oid).collect();
    let (old, mut progress) = (std::mem::take(&mut checkpoint.tables), std::mem::take(&mut checkpoint.state.progress));
    let named: HashMap<_, _> =
        old.iter().filter(|(_, known)| !known.left).map(|entry| (&entry.1.name, entry)).collect();
    for shape in source.catalog().shapes(&oids).await? {
        if let Some(&(oid, known)) = named.get(&shape.name.to_string()) {
            Arc::make_mut(&mut checkpoint.tables).insert(shape.oid, shape.remember(known.clone()));
            checkpoint.state.progress.extend(progress.remove(oid).map(|progress| (shape.oid, progress)));
        }
    }
    Ok(())
}
