//! Following the stream: transactions, relations and the position.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bytes::{Buf, Bytes};
use serde_json::json;
use tokio::time::Instant;

use super::session::Session;
use super::survey::Occasion;
use crate::clock;
use crate::error::{Result, fatal};
use crate::event::{Event, Fixed, Kind, Plan, Stamp};
use crate::model::{Cell, Column, Lsn, Oid, Row, Span, Transaction, TypeKind};
use crate::snapshot::Answers;
use crate::snapshot::signal::{PREFIX, Signal};
use crate::wire::Malformed;
use crate::wire::pgoutput::{self, Message, Relation, Tuples};
use crate::wire::stream::{self, Frame};

/// A transaction older than this is backlog, for which throughput matters more than latency.
const FRESH: i64 = 1_000_000;
const LIVE: Duration = Duration::from_millis(500);
/// In an unbroken flow, a commit is asked for this often.
const URGENT_PAUSE: Duration = Duration::from_millis(5);

/// Whether the message was dealt with, or must be offered again after the snapshot has moved on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Done,
    Wait,
}

pub struct Captured {
    pub plan: Plan,
    pub name: String,
    pub is_signal_table: bool,
    /// The known labels of each enum column. The stream does not say when a type gains one.
    labels: Vec<(usize, HashSet<Vec<u8>>)>,
}

impl Captured {
    fn new(plan: Plan, name: String, is_signal_table: bool) -> Self {
        let labels = |(index, column): (usize, &Column)| match &column.base().0.kind {
            TypeKind::Enum(labels) => Some((index, labels.iter().map(|label| label.clone().into_bytes()).collect())),
            _ => None,
        };
        Self {
            labels: plan.table().columns.iter().enumerate().filter_map(labels).collect(),
            plan,
            name,
            is_signal_table,
        }
    }

    #[inline]
    pub fn has_new_label(&self, row: &Row<'_>) -> bool {
        self.labels
            .iter()
            .any(|(column, known)| matches!(row.cell(*column), Cell::Text(label) if !known.contains(label)))
    }

    /// A label that has since been renamed is in no catalog, and must not cause a look-up for each row.
    pub fn accept_labels(&mut self, row: &Row<'_>) {
        self.labels.iter_mut().for_each(|(column, known)| known.extend(row.string(*column).map(String::into_bytes)));
    }
}

pub enum Streamed {
    /// Described by the stream, and looked up when its first change arrives.
    Announced(Relation),
    Ignored(Relation),
    Captured(Relation, Box<Captured>),
}

pub struct Follower {
    /// Frames not yet handled.
    pub block: Bytes,
    pub waiting: bool,
    pub stop_at_commit: bool,
    pub transaction: Option<Transaction>,
    /// The last change's position, and how many changes have had it.
    place: (Lsn, u32),
    pub stamp: Stamp,
    pub relations: HashMap<Oid, Streamed>,
    /// What PostgreSQL has said about the order of one table's keys.
    pub answers: (Oid, Answers),
    /// Records of fresh transactions await a commit.
    pub owes_commit: bool,
    /// A transaction of a backlog has come since this was last cleared.
    pub was_behind: bool,
    /// When the last commit for fresh transactions was asked for.
    hurried_at: Option<Instant>,
    tuples: Tuples,
    transactions: Plan,
    messages: Plan,
}

impl Default for Follower {
    fn default() -> Self {
        Self {
            block: Bytes::new(),
            waiting: false,
            stop_at_commit: false,
            transaction: None,
            place: (Lsn(0), 0),
            stamp: Stamp { snapshot: "false", ..Stamp::default() },
            relations: HashMap::new(),
            answers: Default::default(),
            owes_commit: false,
            was_behind: false,
            hurried_at: None,
            tuples: Tuples::default(),
            transactions: Plan::fixed(Fixed::Transaction),
            messages: Plan::fixed(Fixed::Message),
        }
    }
}

impl Follower {
    pub fn take(&mut self, block: Bytes) {
        self.block = block;
    }

    pub fn is_drained(&self) -> bool {
        self.block.is_empty()
    }

    pub fn can_proceed(&self) -> bool {
        !self.is_drained() && !self.waiting
    }

    /// Whether consumers are getting changes as they happen, and would feel a snapshot's bulk ahead of them.
    pub fn is_live(&self) -> bool {
        !self.waiting && self.hurried_at.is_some_and(|at| at.elapsed() < LIVE)
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// Makes every table be looked up again, after the set of captured ones has changed.
    pub fn reconsider(&mut self, oid: Oid) {
        if let Some(Streamed::Ignored(relation) | Streamed::Captured(relation, _) | Streamed::Announced(relation)) =
            self.relations.remove(&oid)
        {
            self.relations.insert(oid, Streamed::Announced(relation));
        }
    }
}

/// A row of made-up columns, for records that belong to no table.
fn made_up<const N: usize>(bytes: &mut Vec<u8>, columns: [Option<&[u8]>; N]) -> [Span; N] {
    columns.map(|column| Span::append(bytes, column))
}

impl Session {
    /// Works through the current block, until it ends or a change has to wait.
    pub(super) async fn follow(&mut self) -> Result<()> {
        let block = self.follower.block.clone();
        let mut tuples = std::mem::take(&mut self.follower.tuples);
        self.follower.stamp.now = clock::nanos();
        let mut at = 0;
        while at < block.len() {
            let (frame, length) = stream::frame(&block[at..])?;
            let mut pause = false;
            match frame {
                Frame::Keepalive { .. } if self.follower.in_transaction() => {}
                Frame::Keepalive { lsn, .. } => self.ledger.position.reach(lsn),
                Frame::Data { lsn, sent_at, message: bytes } => {
                    let message = pgoutput::parse(bytes, &mut tuples)?;
                    if let Message::Commit { end } = message {
                        self.commit(end, sent_at).await?;
                        pause = self.follower.stop_at_commit
                            || !self.ledger.jobs.is_empty() && self.rounds.just_requested();
                        if self.follower.owes_commit
                            && (at + length == block.len() || self.publisher.sent_at + URGENT_PAUSE <= Instant::now())
                        {
                            self.flush_owed().await?;
                        }
                    } else if self.handle(message, lsn, bytes, &mut tuples, &block[at..]).await? == Flow::Wait {
                        self.follower.waiting = true;
                        self.rounds.note_wait();
                        break;
                    }
                }
            }
            at += length;
            if self.publisher.is_full() {
                self.flush(false).await?;
                self.follower.stamp.now = clock::nanos();
            }
            if pause {
                break;
            }
        }
        self.follower.block.advance(at);
        self.follower.tuples = tuples;
        if self.follower.owes_commit && (self.follower.waiting || !self.follower.in_transaction()) {
            self.flush_owed().await?;
        }
        Ok(())
    }

    async fn flush_owed(&mut self) -> Result<()> {
        (self.follower.owes_commit, self.follower.hurried_at) = (false, Some(Instant::now()));
        self.flush(true).await
    }

    /// `ahead` is the rest of the block, this message included.
    async fn handle(
        &mut self,
        message: Message<'_>,
        lsn: Lsn,
        bytes: &[u8],
        tuples: &mut Tuples,
        ahead: &[u8],
    ) -> Result<Flow> {
        let follower = &mut self.follower;
        match &message {
            Message::Begin(transaction) => {
                (follower.transaction, follower.place) = (Some(*transaction), (Lsn(0), 0));
                (follower.stamp.xid, follower.stamp.time, follower.stamp.origin) =
                    (Some(transaction.xid), transaction.time, None);
            }
            Message::Origin { name, lsn } => follower.stamp.origin = Some((name.clone(), *lsn)),
            Message::Relation(relation) => {
                drop(follower.relations.insert(relation.oid, Streamed::Announced(relation.clone())))
            }
            Message::Type | Message::Commit { .. } => {}
            Message::Logical { prefix, content, .. } if prefix == PREFIX => {
                if let Some(signal) = Signal::from_message(content, &self.source.slot) {
                    Box::pin(self.obey(signal)).await?;
                }
            }
            Message::Logical { transactional: false, lsn, prefix, content } => {
                follower.stamp =
                    Stamp { xid: None, time: clock::micros(), origin: None, lsn: Some(*lsn), ..follower.stamp.clone() };
                self.publish_message(prefix, content).await?;
                self.ledger.position.reach(*lsn);
                self.follower.owes_commit |= !self.publisher.is_empty();
            }
            Message::Change(..) | Message::Truncate(_) | Message::Logical { .. } => {
                let transaction = follower.transaction.ok_or(Malformed)?;
                let place = (lsn, if follower.place.0 == lsn { follower.place.1 + 1 } else { 1 });
                follower.stamp.lsn = Some(lsn);
                if !self.ledger.position.has_published(transaction.commit, place.0, place.1) {
                    if self.ledger.position.within.as_ref().is_none_or(|within| within.commit != transaction.commit) {
                        self.ledger.position.publish(transaction.commit, Lsn(0), 0);
                        if !self.publisher.published.as_ref().is_some_and(|held| held.has_begun(&self.follower.stamp)) {
                            self.publish_boundary(false).await?;
                        }
                    }
                    let mut flow = Flow::Done;
                    match message {
                        Message::Change(oid, operation) => {
                            flow = self.change(oid, operation, bytes, tuples, &transaction, ahead).await?
                        }
                        Message::Truncate(oids) => Box::pin(self.truncate(&oids, &transaction)).await?,
                        Message::Logical { prefix, content, .. } => self.publish_message(&prefix, content).await?,
                        _ => {}
                    }
                    if flow == Flow::Wait {
                        return Ok(flow);
                    }
                    self.ledger.position.publish(transaction.commit, place.0, place.1);
                }
                self.follower.place = place;
            }
        }
        Ok(Flow::Done)
    }

    async fn commit(&mut self, end: Lsn, sent_at: i64) -> Result<()> {
        let transaction = self.follower.transaction.take().ok_or(Malformed)?;
        if self.ledger.position.within.as_ref().is_some_and(|within| within.commit == transaction.commit) {
            self.follower.stamp.lsn = Some(end);
            self.publish_boundary(true).await?;
            // Both times are the server's, so skew between clocks does not matter.
            let behind = sent_at.saturating_sub(transaction.time).max(0);
            self.follower.owes_commit |= behind < FRESH && self.publisher.has_news();
            self.follower.was_behind |= behind >= FRESH;
            self.publisher.counts.behind = Some(Duration::from_micros(behind as u64));
            self.publisher.counts.transactions += 1;
        }
        let position = &mut self.ledger.position;
        position.reach(end);
        (position.last_xid, position.last_time) = (Some(transaction.xid), Some(transaction.time));
        self.follower.stamp.previous_commit = Some(end);
        Ok(())
    }

    /// BEGIN or END, if transaction metadata is on.
    async fn publish_boundary(&mut self, is_end: bool) -> Result<()> {
        let Some(within) =
            self.ledger.position.within.as_ref().filter(|_| self.config.events.transaction_topic.is_some())
        else {
            return Ok(());
        };
        let mut bytes = Vec::new();
        let spans = if is_end {
            let total = within.events.iter().map(|(_, count)| count).sum::<i64>().to_string();
            let tables: Vec<_> = within
                .events
                .iter()
                .map(|(table, count)| json!({ "data_collection": table, "event_count": count }))
                .collect();
            made_up(&mut bytes, [Some(b"END"), Some(total.as_bytes()), Some(json!(tables).to_string().as_bytes())])
        } else {
            made_up(&mut bytes, [Some(b"BEGIN"), None, None])
        };
        let event =
            Event { before: Row::default(), after: Row { bytes: &bytes, spans: &spans }, stamp: &self.follower.stamp };
        self.publisher.emit(&mut self.follower.transactions, Kind::Create, &event).await
    }

    async fn publish_message(&mut self, prefix: &str, content: &[u8]) -> Result<()> {
        if !self.config.events.message_prefixes.admits(prefix)
            || self.config.snapshot.mode == crate::config::SnapshotMode::InitialOnly
        {
            return Ok(());
        }
        let mut bytes = Vec::new();
        let spans = made_up(&mut bytes, [Some(prefix.as_bytes()), Some(content)]);
        let event =
            Event { before: Row::default(), after: Row { bytes: &bytes, spans: &spans }, stamp: &self.follower.stamp };
        self.publisher.emit(&mut self.follower.messages, Kind::Create, &event).await
    }

    /// Decides whether an announced table is captured, and plans its records if so.
    pub(super) async fn look_up(&mut self, oid: Oid, transaction: &Transaction) -> Result<()> {
        let relation = match self.follower.relations.get(&oid) {
            Some(Streamed::Announced(relation)) => relation.clone(),
            Some(_) => return Ok(()),
            None => {
                return Err(fatal!("PostgreSQL sent a change to the table with the oid {oid} before describing it"));
            }
        };
        let name = relation.name.to_string();
        if !self.surveyor.has_seen(oid, &relation.name, &self.config.capture, &self.ledger) {
            // The transaction may have created the table, and not be visible yet.
            self.source.control.await_visible(transaction.xid, Duration::from_secs(5)).await?;
            self.survey(Occasion::Running).await?;
        }
        // A partition that has gone was captured through its parent, and its last changes still count.
        let is_known = self
            .ledger
            .tables()
            .get(&oid)
            .is_some_and(|known| known.name == name && !(known.left && self.surveyor.is_published(oid)));
        let captured = !self.surveyor.is_muted(oid) && (is_known || self.config.capture.admits(&relation.name));
        self.surveyor.note_streamed(oid, captured);
        let streamed = if captured {
            self.source.control.await_visible(transaction.xid, Duration::from_millis(200)).await?;
            let catalog = self.source.catalog();
            let table = catalog.table_as_of(&relation, catalog.tables(&[oid]).await?.pop()).await?;
            let is_signal_table = self.config.signals.from_table && self.config.capture.is_signal_table(&relation.name);
            Streamed::Captured(
                relation,
                Captured::new(self.publisher.encoder.plan(table)?, name, is_signal_table).into(),
            )
        } else {
            Streamed::Ignored(relation)
        };
        self.follower.relations.insert(oid, streamed);
        Ok(())
    }
}
