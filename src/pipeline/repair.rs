//! Publishing the difference between a table and its topic.
//!
//! A request names only tables. The connector compares them itself, on a thread beside the stream, so
//! no findings travel, none can be stale, and whoever can write a logical message can inject nothing.
//!
//! **The argument.** An attempt finds the difference as of a snapshot S, and only once the stream has
//! published all that S sees. So no older change follows a fix. As for newer ones:
//!
//! - With a unique key, every key sent since before S is watched, and its fix is left out. Fixes and
//!   changes are ordered by this one task, so a fix is either left out or precedes the newer change.
//! - Without one, a fix adds or removes copies, which commutes with every change but a TRUNCATE.
//! - A published TRUNCATE, or a new snapshot of the table, ends the attempt.
//!
//! Attempts go on until one finds no difference; each begins when the last one's records are committed.
//! A change with a TOAST placeholder would put off its key's fix without mending it, so from the second
//! attempt on the stream reads such values from the table.
//!
//! **Crashes.** That a repair is owed is part of the offset, and its progress is the topic itself: the
//! next session compares again, and finds only what was not committed.
//!
//! The mark of divergence goes only if the comparison found nothing, and nothing has diverged since it
//! began. What diverges later, or is noticed later, is marked anew.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::session::Session;
use super::survey::Occasion;
use crate::clock;
use crate::error::{self, Result, fatal, transient};
use crate::event::{Event, Kind, Plan, Stamp};
use crate::kafka::Cluster;
use crate::model::batch::Batch;
use crate::model::{Oid, Row};
use crate::verify::{Fix, Step, Verifier, Watch};

const MAX_ATTEMPTS: u32 = 6;

pub enum Message {
    /// The thread goes on once the sender is used.
    Step(Step, std::sync::mpsc::Sender<()>),
    /// Whether the table matches its topic.
    Done(Result<bool>),
}

struct Attempt {
    oid: Oid,
    cluster: Cluster,
    steps: mpsc::Receiver<(Step, std::sync::mpsc::Sender<()>)>,
    outcome: oneshot::Receiver<Result<bool>>,
    watch: Option<(Box<Watch>, Plan)>,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.cluster.cancel();
    }
}

#[derive(Default)]
pub struct Repairs {
    attempt: Option<Attempt>,
    /// The table last tried, and how often.
    tried: (Oid, u32),
    /// The next attempt waits for this time, and for the sink to commit this parcel.
    after: Option<(Instant, u64)>,
}

impl Repairs {
    /// Cancel safe.
    pub async fn next(&mut self) -> Message {
        let Some(attempt) = &mut self.attempt else { return std::future::pending().await };
        match attempt.steps.recv().await {
            Some((step, done)) => Message::Step(step, done),
            None => Message::Done(
                (&mut attempt.outcome).await.unwrap_or_else(|_| Err(fatal!("internal error: its thread has died"))),
            ),
        }
    }

    /// Whether the table's changes must carry all their values.
    pub fn wants_whole_rows(&self, oid: Oid) -> bool {
        self.attempt.is_some() && self.tried.0 == oid && self.tried.1 > 1
    }

    /// Must see every batch but those of the repair itself.
    pub async fn see(&mut self, batch: &Batch) -> Result<()> {
        match self.attempt.as_mut().and_then(|attempt| attempt.watch.as_mut()) {
            Some((watch, _)) => Box::pin(watch.see(batch)).await,
            None => Ok(()),
        }
    }
}

impl Session {
    pub(super) fn request_repairs(&mut self, tables: &[Oid]) {
        for &oid in tables {
            self.ledger.edit(oid, |known| known.repair = !known.left);
            // A comparison that is under way is older than the request.
            self.ledger
                .upset
                .extend(self.repairs.attempt.as_ref().map(|attempt| attempt.oid).filter(|&own| own == oid));
        }
        // Whoever asks is waiting for the offset.
        self.follower.owes_commit = true;
    }

    /// Begins an attempt, if one is owed and none is under way.
    pub(super) async fn start_repair(&mut self) -> Result<()> {
        let committed = *self.publisher.sink.done.borrow();
        if self.repairs.attempt.is_some()
            || self.repairs.after.is_some_and(|(time, parcel)| time > Instant::now() || committed < parcel)
            || self.is_stream_held()
        {
            return Ok(());
        }
        let owed =
            self.ledger.tables().iter().filter(|(oid, known)| known.repair && !self.ledger.jobs.contains_key(oid));
        let Some(oid) = owed.map(|(oid, _)| *oid).min_by_key(|oid| *oid != self.repairs.tried.0) else { return Ok(()) };
        // What has diverged so far must be marked before the comparison, so as to be cleared by it.
        self.survey(Occasion::Running).await?;
        self.ledger.upset.clear();
        let count = if self.repairs.tried.0 == oid { self.repairs.tried.1 } else { 0 };
        self.repairs.tried = (oid, count + 1);

        let ((sender, steps), (report, outcome)) = (mpsc::channel(1), oneshot::channel());
        let (config, connector, cluster) =
            (self.config.clone(), self.source.connector.clone(), Cluster::new(&self.config));
        self.repairs.attempt = Some(Attempt { oid, cluster: cluster.clone(), steps, outcome, watch: None });
        let (run_id, span) = (self.publisher.encoder.run_id().to_string(), tracing::Span::current());
        tokio::task::spawn_blocking(move || {
            let (_inside, rate) = (span.enter(), config.snapshot.rows_per_second);
            let send = |step: Step| {
                let rows = if let Step::Fixes(fixes) = &step { fixes.len() } else { 0 };
                let (done, acted) = std::sync::mpsc::channel();
                // The last step has been taken, so there is room.
                sender
                    .try_send((step, done))
                    .ok()
                    .and_then(|()| acted.recv().ok())
                    .ok_or_else(|| transient!("the work was cancelled"))?;
                std::thread::sleep(
                    rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rows as f64 / rate as f64)),
                );
                Ok(())
            };
            let _ = report.send(
                Verifier::open(config, connector, cluster, run_id).and_then(|mut verifier| verifier.mend(oid, send)),
            );
        });
        Ok(())
    }

    pub(super) async fn take_repair(&mut self, message: Message) -> Result<()> {
        // The watch has now seen every record that was made before this step.
        self.flush(false).await?;
        let Some(mut attempt) = self.repairs.attempt.take() else { return Ok(()) };
        let oid = attempt.oid;
        let is_void =
            self.ledger.jobs.contains_key(&oid) || attempt.watch.as_ref().is_some_and(|(watch, _)| watch.is_truncated);
        let done = match message {
            _ if is_void => return self.end_attempt(oid, Ok(false)).await,
            Message::Done(outcome) => return self.end_attempt(oid, outcome).await,
            Message::Step(Step::Begin(watch), done) => {
                let plan = self.publisher.encoder.plan(watch.table.clone())?;
                attempt.watch = Some((watch, plan));
                done
            }
            Message::Step(Step::Fixes(fixes), done) => {
                let (watch, plan) =
                    attempt.watch.as_mut().ok_or_else(|| fatal!("internal error: a repair has no watch"))?;
                let stamp =
                    Stamp { time: clock::micros(), now: clock::nanos(), snapshot: "incremental", ..Stamp::default() };
                for (_, fix) in fixes.iter().filter(|(id, _)| !watch.is_outdated(*id)) {
                    match fix {
                        Fix::Row(bytes, spans) => {
                            let event = Event { before: Row::default(), after: Row { bytes, spans }, stamp: &stamp };
                            self.publisher.emit(plan, Kind::Read, &event).await?;
                        }
                        Fix::Records(partition, key, records) => {
                            for (route, value) in records {
                                self.publisher.batch.append(route, *partition, key.as_deref(), value.as_deref());
                            }
                        }
                    }
                    if self.publisher.is_full() {
                        self.flush(false).await?;
                    }
                }
                self.flush(false).await?;
                done
            }
        };
        self.repairs.attempt = Some(attempt);
        let _ = done.send(());
        Ok(())
    }

    async fn end_attempt(&mut self, oid: Oid, outcome: Result<bool>) -> Result<()> {
        let name = self.ledger.tables().get(&oid).map(|known| known.name.clone()).unwrap_or_default();
        let (is_last, mut pause) = (self.repairs.tried.1 >= MAX_ATTEMPTS, Duration::ZERO);
        let is_over = match outcome {
            Ok(true) if !self.ledger.upset.contains(&oid) => {
                tracing::info!("{name} matches its topic");
                self.ledger.edit(oid, |known| known.diverged = None);
                true
            }
            Ok(_) if is_last => {
                tracing::error!(
                    "{name} is not repaired: it still differed, or diverged anew, after {MAX_ATTEMPTS} attempts"
                );
                true
            }
            Ok(_) => false,
            Err(error) if error.kind == error::Kind::Transient && !is_last => {
                tracing::warn!("{name}: {error}; the repair will be tried again");
                pause = Duration::from_secs(1);
                false
            }
            Err(error) => {
                tracing::error!("{name} is not repaired: {error}");
                true
            }
        };
        if is_over {
            self.repairs.tried = (0, 0);
            self.ledger.edit(oid, |known| known.repair = false);
        }
        self.flush(true).await?;
        self.repairs.after = Some((Instant::now() + pause, self.publisher.sink.sent));
        Ok(())
    }
}
