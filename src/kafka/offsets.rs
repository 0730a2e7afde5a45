//! Finding a connector's last committed offset in the offsets topic.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::consumer::Reader;
use super::{Cluster, partition_for};
use crate::config::Config;
use crate::error::{Result, misconfigured};
use crate::model::checkpoint::Checkpoint;
use crate::model::offset::OffsetCodec;

/// The topic is shared and may be long, but a running connector's offset is near its end.
const FIRST_LOOK_BACK: i64 = 256;

pub struct OffsetStore {
    cluster: Cluster,
    committed: Reader,
    /// The end of each partition when the store was opened.
    ends: Vec<i64>,
}

/// `None` is a tombstone.
type Stored = Option<Vec<u8>>;

impl OffsetStore {
    /// A connector that is about to run fences its older self first.
    pub fn open(cluster: &Cluster, partitions: usize) -> Result<Self> {
        let all = Reader::uncommitted(cluster)?;
        let ends =
            (0..partitions as i32).map(|partition| Ok(all.watermarks(&cluster.broker.offsets_topic, partition)?.1));
        Ok(Self { cluster: cluster.clone(), committed: Reader::new(cluster)?, ends: ends.collect::<Result<_>>()? })
    }

    /// Takes in what has been written since. `all` reads uncommitted records.
    pub fn refresh(&mut self, all: &Reader) -> Result<()> {
        for (partition, end) in (0..).zip(&mut self.ends) {
            *end = all.watermarks(&self.cluster.broker.offsets_topic, partition)?.1;
        }
        Ok(())
    }

    /// Another connector's open transaction hides every record after its first, ours included.
    fn settled_start(&self, partition: i32) -> Result<i64> {
        let topic = &self.cluster.broker.offsets_topic;
        let mut said_at = Instant::now();
        loop {
            let (start, stable) = self.committed.watermarks(topic, partition)?;
            if stable >= self.ends[partition as usize] {
                return Ok(start);
            }
            if said_at.elapsed() > Duration::from_secs(10) {
                tracing::info!("waiting for another producer's transaction on {topic} to end");
                said_at = Instant::now();
            }
            self.cluster.check_cancelled()?;
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// For a reader that cannot wait out open transactions: after `patience`, the store ends where they
    /// begin. Returns whether there was no need to.
    pub fn settle(&mut self, patience: Duration) -> Result<bool> {
        let (started, mut is_whole) = (Instant::now(), true);
        for (partition, end) in (0..).zip(&mut self.ends).filter(|(_, end)| **end > 0) {
            loop {
                let (_, stable) = self.committed.watermarks(&self.cluster.broker.offsets_topic, partition)?;
                if stable >= *end || started.elapsed() > patience {
                    is_whole &= stable >= *end;
                    *end = stable.min(*end);
                    break;
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Ok(is_whole)
    }

    /// The last record with this key in the partition where it belongs.
    fn latest_in_place(&self, key: &str) -> Result<Option<Stored>> {
        let partition = partition_for(key.as_bytes(), self.ends.len());
        let (start, end) = (self.settled_start(partition)?, self.ends[partition as usize]);
        let (mut from, mut latest) = (end, None);
        while latest.is_none() && from > start {
            from = start.max(end - (end - from).saturating_mul(16).max(FIRST_LOOK_BACK));
            self.committed.scan(&self.cluster.broker.offsets_topic, partition, from, |record| {
                if record.key() == Some(key.as_bytes()) {
                    latest = Some(record.payload().map(Vec::from));
                }
            })?;
        }
        Ok(latest)
    }

    /// The newest record of each wanted key in any partition: the topic may have grown since a key
    /// was written, or someone may have spelled it with spaces.
    pub(super) fn latest_anywhere(&self, name: impl Fn(&[u8]) -> Option<String>) -> Result<BTreeMap<String, Stored>> {
        let mut found = BTreeMap::<String, (i64, Stored)>::new();
        for (partition, &end) in (0..).zip(&self.ends) {
            let mut here = BTreeMap::new();
            let visit = |record: &BorrowedMessage<'_>| {
                let time = record.timestamp().to_millis().unwrap_or_default();
                here.extend(record.key().and_then(&name).map(|name| (name, (time, record.payload().map(Vec::from)))));
            };
            let start = if end > 0 { self.settled_start(partition)? } else { end };
            if start < end {
                self.committed.scan(&self.cluster.broker.offsets_topic, partition, start, visit)?;
            }
            here.retain(|name, (time, _)| found.get(name).is_none_or(|(other, _)| *time >= *other));
            found.extend(here);
        }
        Ok(found.into_iter().map(|(name, (_, stored))| (name, stored)).collect())
    }

    fn page(&self, key: &str) -> Result<Stored> {
        match self.latest_in_place(key)? {
            Some(stored) => Ok(stored),
            None => Ok(self
                .latest_anywhere(|other| (other == key.as_bytes()).then(String::new))?
                .into_values()
                .next()
                .flatten()),
        }
    }

    pub fn load(&self, codec: &mut OffsetCodec, config: &Config) -> Result<Option<Checkpoint>> {
        let topic = &self.cluster.broker.offsets_topic;
        let stored = match self.latest_in_place(&codec.key())? {
            Some(stored) => stored,
            None => {
                let mut all = self.latest_anywhere(|key| codec.owner(key))?;
                let own = all.remove(&config.name);
                let other =
                    all.iter().find(|(_, stored)| stored.is_some()).filter(|_| own.is_none() && config.name_is_prefix);
                if let Some((other, _)) = other {
                    return Err(misconfigured!(
                        "name: {topic} already holds an offset for the prefix {} under the name {other:?}; set name to that to go on from it, or to another to start afresh",
                        config.events.prefix
                    ));
                }
                own.flatten()
            }
        };
        let decoded = stored.map(|value| codec.decode(&value, |key| self.page(key))).transpose();
        decoded.map_err(|error| error.context(format!("the offset of {} in {topic}", config.name)))
    }
}
