//! Topics of one partition, and the clients that read them.

use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::{Result, env};

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub fn settings() -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", env("KAFKA_BOOTSTRAP_SERVERS")?).set("socket.nagle.disable", "true");
    config.set("enable.metrics.push", "false").set("topic.metadata.refresh.fast.interval.ms", "10");
    config.set("retry.backoff.ms", "10").set("log_level", "3");
    Ok(config)
}

fn consumer_settings(isolation: &str) -> Result<ClientConfig> {
    let mut config = settings()?;
    config.set("group.id", "bench").set("enable.auto.commit", "false").set("isolation.level", isolation);
    config.set("fetch.queue.backoff.ms", "5").set("fetch.error.backoff.ms", "5").set("fetch.wait.max.ms", "100");
    Ok(config)
}

fn at(topic: &str, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, offset)?;
    Ok(list)
}

/// A `read_committed` consumer at the start of the topic.
pub fn consume(topic: &str, reports_end: bool) -> Result<BaseConsumer> {
    let consumer: BaseConsumer =
        consumer_settings("read_committed")?.set("enable.partition.eof", reports_end.to_string()).create()?;
    consumer.assign(&at(topic, Offset::Beginning)?)?;
    Ok(consumer)
}

/// A topic's end offsets, at one small request each. Both count transaction markers as well as records.
pub struct Ends {
    topic: String,
    written: BaseConsumer,
    committed: BaseConsumer,
}

impl Ends {
    /// Returns once the partition's leader answers.
    pub fn open(topic: &str) -> Result<Self> {
        let ends = Self {
            topic: topic.into(),
            written: consumer_settings("read_uncommitted")?.create()?,
            committed: consumer_settings("read_committed")?.create()?,
        };
        let started = Instant::now();
        while let Err(error) = ends.written().and_then(|_| ends.committed()) {
            if started.elapsed() > TIMEOUT {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(ends)
    }

    fn end(&self, consumer: &BaseConsumer) -> Result<u64> {
        let list = consumer.offsets_for_times(at(&self.topic, Offset::End)?, TIMEOUT)?;
        match list.elements().first().map(|partition| partition.offset()) {
            Some(Offset::Offset(offset)) => Ok(offset.try_into()?),
            _ => Err(format!("the topic {} has no end offset", self.topic).into()),
        }
    }

    pub fn written(&self) -> Result<u64> {
        self.end(&self.written)
    }

    /// The last stable offset.
    pub fn committed(&self) -> Result<u64> {
        self.end(&self.committed)
    }
}

pub fn count(prefix: &str) -> Result<u64> {
    let consumer: BaseConsumer = consumer_settings("read_committed")?.set("enable.partition.eof", "true").create()?;
    let (mut list, mut records) = (TopicPartitionList::new(), 0);
    for topic in consumer.fetch_metadata(None, TIMEOUT)?.topics().iter().filter(|it| it.name().starts_with(prefix)) {
        list.add_partition_offset(topic.name(), 0, Offset::Beginning)?;
    }
    consumer.assign(&list)?;
    let mut open = list.count();
    while open > 0 {
        match consumer.poll(TIMEOUT).ok_or("the broker does not answer")? {
            Err(KafkaError::PartitionEOF(_)) => open -= 1,
            record => records += record.map(|_| 1)?,
        }
    }
    Ok(records)
}

pub fn create_topic(name: &str) -> Result<()> {
    let admin: AdminClient<DefaultClientContext> = settings()?.create()?;
    let topic = NewTopic::new(name, 1, TopicReplication::Fixed(1));
    for outcome in block_on(admin.create_topics([&topic], &AdminOptions::new().operation_timeout(Some(TIMEOUT))))? {
        outcome.map_err(|(name, code)| format!("creating the topic {name}: {code}"))?;
    }
    Ok(())
}

pub fn delete_topics(prefix: &str) -> Result<()> {
    if prefix.is_empty() {
        return Err("an empty prefix would delete every topic".into());
    }
    let admin: AdminClient<DefaultClientContext> = settings()?.create()?;
    let metadata = admin.inner().fetch_metadata(None, TIMEOUT)?;
    let names = metadata.topics().iter().map(|topic| topic.name());
    let names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
    if !names.is_empty() {
        for outcome in block_on(admin.delete_topics(&names, &AdminOptions::new().operation_timeout(Some(TIMEOUT))))? {
            outcome.map_err(|(name, code)| format!("deleting the topic {name}: {code}"))?;
        }
    }
    Ok(())
}
