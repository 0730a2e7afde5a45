//! Keeping the inventory in step with the catalog: tables that come and go, and changes to them
//! that the stream does not carry.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::preflight::PAGE;
use super::session::Session;
use crate::config::{Capture, PublicationMode, Reattach, SnapshotMode};
use crate::error::Result;
use crate::model::inventory::{Divergence, Known, Request};
use crate::model::{Lsn, Oid, TableName, Visibility};
use crate::postgres::catalog::Candidate;
use crate::postgres::publication::Change;
use crate::snapshot::drift::{Shape, Suspicion};

const INTERVAL: Duration = Duration::from_secs(2);
/// With thousands of tables a survey is slow, and takes no more than this share of the time.
const PAUSE_FACTOR: u32 = 100;
/// Dropped tables are remembered, in case another takes the name and with it the topic.
const DROPPED_KEPT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    FirstStart,
    Restart,
    /// The offset is old, and the slot is new.
    AfterGap,
    /// The offset is Debezium's, which decides the reads that are owed.
    Takeover {
        after_gap: bool,
    },
    Running,
}

#[derive(Default)]
pub struct Surveyor {
    due: Option<(Instant, Lsn)>,
    /// Every table that the last survey saw, and whether it was published.
    seen: HashMap<Oid, bool>,
    /// Tables outside the inventory whose changes the stream has brought, and whether they went out.
    streamed: HashMap<Oid, bool>,
    /// Tables that left before their snapshot was complete. Their remaining changes would not fold.
    muted: HashSet<Oid>,
    said: HashSet<String>,
    visibility: Option<Visibility>,
}

impl Surveyor {
    /// The catalog cannot have changed if the log has not grown.
    pub fn is_due(&self, position: Lsn) -> bool {
        self.due.is_none_or(|(at, lsn)| at <= Instant::now() && lsn != position)
    }

    /// Whether the last survey is recent enough to decide on a table that the stream names.
    pub fn has_seen(&self, oid: Oid, name: &TableName, capture: &Capture, ledger: &super::ledger::Ledger) -> bool {
        ledger.tables().get(&oid).is_some_and(|known| !known.left) || self.is_published(oid) && !capture.admits(name)
    }

    /// Whether the last survey came after this transaction, and so may have seen later DDL too.
    pub fn is_ahead_of(&self, xid: u32) -> bool {
        self.visibility.as_ref().is_some_and(|visibility| visibility.sees(xid))
    }

    /// Whether the table was still streamed at the last survey.
    pub fn is_published(&self, oid: Oid) -> bool {
        self.seen.get(&oid) == Some(&true)
    }

    pub fn is_muted(&self, oid: Oid) -> bool {
        self.muted.contains(&oid)
    }

    pub fn note_streamed(&mut self, oid: Oid, published: bool) {
        *self.streamed.entry(oid).or_default() |= published;
    }

    fn warn_once(&mut self, message: String) {
        if self.said.insert(message.clone()) {
            tracing::warn!("{message}");
        }
    }
}

impl Session {
    pub(super) async fn survey(&mut self, occasion: Occasion) -> Result<()> {
        let started = Instant::now();
        let visibility = self.source.control.visibility().await?;
        let mut candidates = self.source.catalog().candidates(&self.config.capture).await?;
        if occasion == Occasion::Running && self.publish_new_tables(&candidates).await? {
            candidates = self.source.catalog().candidates(&self.config.capture).await?;
        }
        let captured: Vec<_> =
            candidates.iter().filter(|table| table.wanted && table.published).map(|table| table.oid).collect();
        let shapes = self.source.catalog().shapes(&captured).await?;
        self.surveyor.seen = candidates.iter().map(|table| (table.oid, table.published)).collect();
        let spent = started.elapsed();

        let published = self.ledger.tables().iter().filter(|(oid, _)| !self.ledger.is_untouched(**oid));
        let names: HashSet<_> = published.map(|(_, known)| known.name.clone()).collect();
        self.retire(&shapes.iter().map(|shape| shape.oid).collect());
        let mut requests = BTreeMap::new();
        for shape in &shapes {
            let name = shape.name.to_string();
            let takes_name = self.ledger.tables().get(&shape.oid).is_none_or(|known| known.name != name);
            let request = match self.ledger.tables().get(&shape.oid).cloned() {
                Some(known) => self.revisit(shape, known, occasion).await?,
                None => self.admit(shape, occasion, &visibility),
            };
            if takes_name && names.contains(&name) {
                self.ledger.diverge(shape.oid, Divergence::Replaced);
            }
            requests.extend(request.map(|request| (shape.oid, request)));
        }
        self.request_reads(requests).await?;

        let state = &mut self.ledger.state;
        (state.horizon, state.filter) = (visibility.xmin(), self.config.capture.filter_digest());
        self.surveyor.visibility = Some(visibility);
        state.progress.clear();
        state.stopped = false;
        self.surveyor.streamed.retain(|oid, _| {
            self.surveyor.seen.contains_key(oid)
                || !self.ledger.tables().contains_key(oid) && self.follower.relations.contains_key(oid)
        });
        self.surveyor.due =
            Some((Instant::now() + INTERVAL.max(spent * PAUSE_FACTOR).min(INTERVAL * 30), self.ledger.position.lsn));
        Ok(())
    }

    /// Adds tables to a publication that pgwake keeps. Returns whether it did.
    async fn publish_new_tables(&mut self, candidates: &[Candidate]) -> Result<bool> {
        let (source, mode) = (&self.source, self.source.publication_mode);
        let lacks = candidates.iter().any(|table| {
            table.wanted && !table.published && !table.partitioned && table.ancestors.is_empty()
                || table.wanted && !table.published && !self.surveyor.seen.contains_key(&table.oid)
        });
        if !lacks
            || source.control.is_standby
            || !matches!(mode, PublicationMode::Filtered | PublicationMode::AllTables)
        {
            return Ok(false);
        }
        let change = Change::plan(source.catalog(), candidates, &self.config.capture, mode).await?;
        let result = if change.creates { Ok(()) } else { change.apply(&source.control, &source.server).await };
        let problems = change.refused.iter().cloned().chain(result.as_ref().err().map(ToString::to_string));
        problems.for_each(|problem| self.surveyor.warn_once(format!("a table is not captured: {problem}")));
        Ok(change.is_needed() && result.is_ok())
    }

    /// Deals with the inventory's tables that are no longer captured.
    fn retire(&mut self, captured: &HashSet<Oid>) {
        let gone = self.ledger.tables().iter().filter(|(oid, known)| !known.left && !captured.contains(oid));
        for (oid, known) in gone.map(|(oid, known)| (*oid, known.clone())).collect::<Vec<_>>() {
            let exists = self.surveyor.seen.contains_key(&oid);
            let why = if exists { "has left the filter or the publication" } else { "was dropped" };
            tracing::warn!("{} {why}, and is no longer captured; its topic keeps its rows", known.name);
            if known.request.is_some_and(|request| request.folds) {
                self.surveyor.muted.insert(oid);
            }
            self.rounds.cancel(oid);
            self.follower.reconsider(oid);
            self.follower.waiting = false;
            if !self.ledger.is_untouched(oid) {
                self.ledger.end_job(oid);
                self.ledger.edit(oid, |known| known.left = true);
            } else {
                self.ledger.forget(oid);
            }
        }
        let dropped = self.ledger.tables().keys().rev().filter(|oid| !self.surveyor.seen.contains_key(oid));
        dropped.skip(DROPPED_KEPT).copied().collect::<Vec<_>>().into_iter().for_each(|oid| self.ledger.forget(oid));
    }

    pub(super) fn first_read(&self, late: bool) -> Request {
        Request { folds: true, late, incremental: self.config.snapshot.incremental || late, ..Request::default() }
    }

    /// Whether a start reads the tables that have been read before.
    pub(super) fn reads_again(&self, after_gap: bool) -> bool {
        let mode = self.config.snapshot.mode;
        self.config.capture.reattach.is_none()
            && (mode == SnapshotMode::Always || after_gap && mode == SnapshotMode::WhenNeeded)
    }

    fn admit(&mut self, shape: &Shape, occasion: Occasion, now: &Visibility) -> Option<Request> {
        let state = &self.ledger.state;
        let streamed = self.surveyor.streamed.remove(&shape.oid);
        let is_new = (state.horizon..now.xmax.widen((now.xmax.0 as u32).wrapping_add(1 << 20)))
            .contains(&now.xmax.widen(shape.born));
        // The stream alone gives all of a table that was created within its reach.
        let covered = matches!(occasion, Occasion::Restart | Occasion::Running)
            && is_new
            && shape.published_from_birth
            && shape.last_filled == 0
            && (!shape.partitioned || shape.files.is_empty())
            && state.filter == self.config.capture.filter_digest()
            && streamed != Some(false);
        self.surveyor.muted.remove(&shape.oid);
        self.follower.reconsider(shape.oid);
        self.ledger.put(shape.oid, shape.remember(Known::default()));
        let late = matches!(occasion, Occasion::Restart | Occasion::Running);
        if late {
            tracing::info!("{} is now captured", shape.name);
        }
        (!covered && !matches!(occasion, Occasion::Takeover { .. }))
            .then(|| Request { folds: streamed != Some(true), ..self.first_read(late) })
    }

    async fn revisit(&mut self, shape: &Shape, known: Known, occasion: Occasion) -> Result<Option<Request>> {
        let oid = shape.oid;
        let untouched = self.ledger.is_untouched(oid);
        let suspicions = if untouched { Vec::new() } else { shape.suspicions(&known) };
        let (stored, returned) =
            (known.request.clone(), suspicions.contains(&Suspicion::Certain(Divergence::Unpublished)));
        if known.left || known.name != shape.name.to_string() {
            self.surveyor.muted.remove(&oid);
            self.follower.reconsider(oid);
        }
        self.ledger.put(oid, shape.remember(known));
        for suspicion in suspicions {
            if self.source.catalog().confirms(shape, suspicion).await? {
                self.ledger.diverge(oid, suspicion.reason());
                break;
            }
        }
        let again = Request { again: true, blocking: !self.config.snapshot.incremental, ..self.first_read(false) };
        let again = Request { folds: false, ..again };
        Ok(match occasion {
            Occasion::AfterGap if untouched => stored,
            Occasion::AfterGap => {
                self.ledger.state.progress.remove(&oid);
                if self.config.capture.reattach != Some(Reattach::NothingMissed) {
                    self.ledger.diverge(oid, Divergence::SlotLost);
                }
                self.ledger.end_job(oid);
                // A first read that was under way is still owed, even to a table without a key.
                let unfinished =
                    stored.filter(|request| !request.again).map(|request| Request { folds: false, ..request });
                unfinished.or(self.reads_again(true).then_some(again))
            }
            // Without transactions a crash leaves rows beyond the cursor in the topic, whose deletes must follow them.
            Occasion::Restart if stored.is_some() => {
                let is_exact = self.config.broker.exactly_once || self.ledger.state.stopped;
                stored.map(|request| Request { folds: request.folds && is_exact, ..request })
            }
            Occasion::Restart if self.reads_again(false) => Some(again),
            _ if returned && !self.ledger.jobs.contains_key(&oid) => {
                Some(Request { incremental: true, blocking: false, ..again })
            }
            _ => None,
        })
    }

    pub(super) async fn request_reads(&mut self, mut requests: BTreeMap<Oid, Request>) -> Result<()> {
        let snapshot = &self.config.snapshot;
        // A read that the offset records is owed whatever the configuration says now: changes have been left to it.
        requests.retain(|oid, _| {
            let known = self.ledger.tables().get(oid);
            known.is_some_and(|known| {
                known.request.is_some() || snapshot.mode != SnapshotMode::NoData && snapshot.tables.admits(&known.name)
            })
        });
        for oids in requests.keys().copied().collect::<Vec<_>>().chunks(PAGE) {
            for table in self.source.catalog().tables(oids).await? {
                let (oid, request) = (table.oid, requests[&table.oid].clone());
                let stored = self.ledger.state.progress.remove(&oid);
                let plan = self.publisher.encoder.plan(table)?;
                let is_owed = self.ledger.tables().get(&oid).is_some_and(|known| known.request.is_some());
                if request.again && !is_owed {
                    self.read_again(&plan, request).await?;
                    continue;
                }
                self.add_job(&plan, request, stored).await?;
            }
        }
        Ok(())
    }
}
