//! Reading partitions from chosen offsets, committed records only, with no consumer group.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Cluster;
use super::client::TIMEOUT;
use crate::error::{Result, transient};

pub struct Reader {
    cluster: Cluster,
    consumer: BaseConsumer<Cluster>,
}

pub enum Polled<'a> {
    Record(BorrowedMessage<'a>),
    /// A partition has been read up to its last stable offset.
    End(i32),
    Nothing,
}

impl Reader {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        Self::with_isolation(cluster, "read_committed")
    }

    /// Its watermarks include open transactions.
    pub fn uncommitted(cluster: &Cluster) -> Result<Self> {
        Self::with_isolation(cluster, "read_uncommitted")
    }

    fn with_isolation(cluster: &Cluster, level: &str) -> Result<Self> {
        let settings = [
            ("isolation.level", level),
            // librdkafka assigns partitions only to a consumer that has a group, but never joins it.
            ("group.id", &cluster.broker.group),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "earliest"),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "5"),
            ("queued.max.messages.kbytes", "8192"),
            // Counted before decompression, which may make it ten times as much.
            ("fetch.max.bytes", "2097152"),
            ("receive.message.max.bytes", "1100000000"),
        ];
        Ok(Self { cluster: cluster.clone(), consumer: cluster.create(cluster.clone(), &settings)? })
    }

    /// The first offset, and the end.
    pub fn watermarks(&self, topic: &str, partition: i32) -> Result<(i64, i64)> {
        let started = Instant::now();
        loop {
            match self.consumer.fetch_watermarks(topic, partition, TIMEOUT) {
                Ok(watermarks) => return Ok(watermarks),
                // A new partition is listed before its leader serves it.
                Err(KafkaError::MetadataFetch(
                    Code::NotLeaderForPartition
                    | Code::UnknownPartition
                    | Code::UnknownTopicOrPartition
                    | Code::LeaderNotAvailable,
                )) if started.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(20)),
                Err(error) => return Err(self.cluster.explain(format!("reading {topic}"), &error)),
            }
        }
    }

    /// Replaces what is being read. No offset means the beginning.
    pub fn assign<'a>(&self, starts: impl IntoIterator<Item = (&'a str, i32, Option<i64>)>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        starts
            .into_iter()
            .try_for_each(|(topic, partition, offset)| {
                list.add_partition_offset(topic, partition, offset.map_or(Offset::Beginning, Offset::Offset))
            })
            .and_then(|()| self.consumer.assign(&list))
            .map_err(|error| self.cluster.explain("choosing partitions to read", &error))
    }

    pub fn poll(&self) -> Result<Polled<'_>> {
        self.cluster.check_cancelled()?;
        match self.consumer.poll(Duration::from_millis(200)) {
            Some(Ok(record)) => Ok(Polled::Record(record)),
            Some(Err(KafkaError::PartitionEOF(partition))) => Ok(Polled::End(partition)),
            None => Ok(Polled::Nothing),
            Some(Err(error)) => match error.rdkafka_error_code() {
                // librdkafka reconnects by itself, and the group is never used.
                Some(Code::BrokerTransportFailure | Code::AllBrokersDown | Code::GroupAuthorizationFailed) => {
                    Ok(Polled::Nothing)
                }
                _ => Err(self.cluster.explain("reading a topic", &error)),
            },
        }
    }

    /// Visits the committed records in a range of each partition, once its transactions have ended.
    pub fn ranges(
        &self,
        topic: &str,
        ranges: &[(i32, Range<i64>)],
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut open = BTreeMap::new();
        for (partition, range) in ranges.iter().filter(|(_, range)| !range.is_empty()) {
            let start = self.await_stable(topic, *partition, range.end)?.max(range.start);
            open.extend((start < range.end).then_some((*partition, start..range.end)));
        }
        if open.is_empty() {
            return Ok(());
        }
        self.assign(open.iter().map(|(partition, range)| (topic, *partition, Some(range.start))))?;
        let mut silent_polls = 0;
        while !open.is_empty() {
            match self.poll()? {
                Polled::Record(record) => {
                    let Some(range) = open.get(&record.partition()) else { continue };
                    if range.contains(&record.offset()) {
                        visit(&record)?;
                    }
                    if record.offset() + 1 >= range.end {
                        open.remove(&record.partition());
                    }
                    silent_polls = 0;
                }
                Polled::End(partition) => drop(open.remove(&partition)),
                Polled::Nothing if silent_polls > 150 => {
                    return Err(transient!("Kafka has stopped sending the topic {topic}"));
                }
                Polled::Nothing => silent_polls += 1,
            }
        }
        self.assign([])
    }

    /// Waits until no transaction is open below `end`, and gives the partition's first offset.
    fn await_stable(&self, topic: &str, partition: i32, end: i64) -> Result<i64> {
        let (started, mut said_at) = (Instant::now(), Instant::now());
        loop {
            let (start, stable) = self.watermarks(topic, partition)?;
            if stable >= end {
                return Ok(start);
            } else if started.elapsed() > self.cluster.broker.transaction_timeout * 2 {
                return Err(transient!("a producer's transaction on partition {partition} of {topic} does not end"));
            } else if said_at.elapsed() > TIMEOUT {
                tracing::info!("waiting for a producer's transaction on {topic} to end");
                said_at = Instant::now();
            }
            self.cluster.check_cancelled()?;
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Visits the committed records of one partition, from `start` to its last stable offset.
    pub fn scan(&self, topic: &str, partition: i32, start: i64, visit: impl FnMut(&BorrowedMessage<'_>)) -> Result<()> {
        self.scan_all([(topic, partition, start)], visit)
    }

    /// The same for several partitions at once, which nobody is writing to.
    pub fn scan_all<'a>(
        &self,
        starts: impl IntoIterator<Item = (&'a str, i32, i64)>,
        mut visit: impl FnMut(&BorrowedMessage<'_>),
    ) -> Result<()> {
        let starts: Vec<_> =
            starts.into_iter().map(|(topic, partition, start)| (topic, partition, Some(start))).collect();
        self.assign(starts.iter().copied())?;
        let (mut heard_at, mut open) = (Instant::now(), starts.len());
        while open > 0 {
            match self.poll()? {
                Polled::Record(record) => {
                    visit(&record);
                    heard_at = Instant::now();
                }
                Polled::End(_) => open -= 1,
                Polled::Nothing if heard_at.elapsed() > TIMEOUT * 3 => {
                    return Err(transient!("Kafka has stopped sending the topic {}", starts[0].0));
                }
                Polled::Nothing => {}
            }
        }
        Ok(())
    }
}
