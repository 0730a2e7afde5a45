//! Writing a connector's status and topics, apart from its owner's loop, which must not wait for Kafka.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Worker;
use super::cluster_state::{Key, Sighting, Status, encode};
use crate::error::Result;
use crate::kafka::election::Lease;
use crate::metrics::Metrics;
use crate::task::blocking;

#[derive(Clone)]
pub struct Reporter {
    pub worker: Arc<Worker>,
    pub name: String,
    pub lease: Option<Lease>,
}

impl Reporter {
    async fn write(&self, records: &[(Key<'_>, Option<String>)]) -> Result<()> {
        if let Some(lease) = self.lease.clone() {
            blocking(move || lease.confirm()).await?;
        }
        self.worker.store.write(records).await.map(drop)
    }

    /// `report` also holds the `topics_since` that the metrics' topics belong to.
    pub async fn run(self, mut report: watch::Receiver<(Status, u64)>, metrics: Arc<Metrics>) {
        let interval = self.worker.settings.group.as_ref().map_or(Duration::MAX, |group| group.session_timeout / 4);
        let (mut written, mut written_at) = (None, Instant::now());
        if report.changed().await.is_err() {
            return;
        }
        loop {
            let now = {
                let report = report.borrow_and_update();
                (report.0.clone(), report.1, metrics.lock().topics.len())
            };
            if written.as_ref() != Some(&now) || written_at.elapsed() >= interval {
                let (status, since, count) = &now;
                let is_listed = written.as_ref().is_some_and(|(_, old, listed)| (old, listed) == (since, count));
                let topics = if is_listed { Vec::new() } else { self.topic_changes(&metrics, *since) };
                let mut records: Vec<_> =
                    topics.iter().map(|(topic, value)| (Key::Topic(&self.name, topic), value.clone())).collect();
                records.push((Key::Status(&self.name), Some(encode(status))));
                match self.write(&records).await {
                    Ok(()) => (written, written_at) = (Some(now), Instant::now()),
                    Err(error) => tracing::debug!("the status was not written: {error}"),
                }
            }
            let _ = timeout(Duration::from_millis(500), report.changed()).await;
        }
    }

    fn topic_changes(&self, metrics: &Metrics, since: u64) -> Vec<(String, Option<String>)> {
        let (mut unlisted, mut changes) = (metrics.lock().topics.clone(), Vec::new());
        for (topic, other) in self.worker.store.cluster_state().topics(&self.name) {
            if other >= since {
                unlisted.remove(topic);
            } else if !unlisted.contains(topic) {
                changes.push((topic.clone(), None));
            }
        }
        changes.extend(unlisted.into_iter().map(|topic| (topic, Some(encode(&Sighting { since })))));
        changes
    }

    pub async fn take_leave(&self, status: Status) -> Result<()> {
        if self.worker.entry(&self.name).is_some() {
            return self.write(&[(Key::Status(&self.name), Some(encode(&status)))]).await;
        }
        self.worker.store.forget(&self.name).await
    }
}
