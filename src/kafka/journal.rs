//! A group's two compacted topics, each of one partition, so that every worker reads one order.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::Cluster;
use super::client::TIMEOUT;
use super::consumer::{Polled, Reader};
use super::topics::Topics;
use crate::config::worker::Group;
use crate::error::{Result, misconfigured, transient};

/// Indexes [`Group::topics`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Book {
    Configs,
    Statuses,
}

pub struct Line<'a> {
    pub book: Book,
    pub offset: i64,
    /// Milliseconds since 1970, by the writer's clock.
    pub time: i64,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

#[derive(Clone)]
pub struct Journal {
    cluster: Cluster,
    topics: [String; 2],
    producer: FutureProducer<Cluster>,
}

impl Journal {
    /// Creates the topics if need be.
    pub fn open(cluster: &Cluster, group: &Group) -> Result<Self> {
        let admin = Topics::connect(cluster)?;
        for (key, topic, settings) in &group.topics {
            let partitions = admin.prepare_compacted(key, topic, settings)?;
            if partitions != 1 {
                return Err(misconfigured!("{key}: {topic} has {partitions} partitions; name a topic with one"));
            }
        }
        let timeout = TIMEOUT.as_millis().to_string();
        // Readers ignore a repeated record, so retries need no idempotence, nor its permission.
        let settings = [
            ("acks", "all"),
            ("max.in.flight", "1"),
            ("linger.ms", "0"),
            ("message.timeout.ms", &timeout),
            ("allow.auto.create.topics", "false"),
        ];
        let producer = cluster.create(cluster.clone(), &settings)?;
        Ok(Self { cluster: cluster.clone(), topics: group.topics.clone().map(|(_, topic, _)| topic), producer })
    }

    pub fn topic(&self, book: Book) -> &str {
        &self.topics[book as usize]
    }

    /// Queues the record at once. The future gives its offset.
    pub fn append(&self, book: Book, key: &str, value: Option<&str>) -> impl Future<Output = Result<i64>> {
        let mut record = FutureRecord::to(self.topic(book)).partition(0).key(key);
        record.payload = value;
        let queued = self.producer.send_result(record).map_err(|(error, _)| error);
        let explain = move |error| self.cluster.explain(format!("writing to the topic {}", self.topic(book)), &error);
        async move {
            let report = queued.map_err(explain)?.await.map_err(|_| transient!("the producer has closed"))?;
            report.map(|delivery| delivery.offset).map_err(|(error, _)| explain(error))
        }
    }

    /// The offset after the last record, or 0 if there is none.
    pub fn end(&self, book: Book, patience: Duration) -> Result<i64> {
        match self.producer.client().fetch_watermarks(self.topic(book), 0, patience) {
            Ok((start, end)) => Ok(if start < end { end } else { 0 }),
            Err(error) if error.rdkafka_error_code() == Some(Code::OperationTimedOut) => {
                Err(self.cluster.failure("reading", Code::AllBrokersDown))
            }
            Err(error) => Err(self.cluster.explain(format!("reading {}", self.topic(book)), &error)),
        }
    }

    /// Hands every record, past and future, to `visit` on a thread of its own, for as long as the process lives.
    pub fn follow(&self, mut visit: impl FnMut(Result<Line<'_>>) + Send + 'static) -> Result<()> {
        let (reader, this) = (Reader::new(&self.cluster)?, self.clone());
        reader.assign(self.topics.iter().map(|topic| (&**topic, 0, None)))?;
        super::spawn("journal", move || {
            loop {
                match reader.poll() {
                    Ok(Polled::Record(record)) => visit(Ok(Line {
                        book: if record.topic() == this.topic(Book::Configs) { Book::Configs } else { Book::Statuses },
                        offset: record.offset(),
                        time: record.timestamp().to_millis().unwrap_or_default(),
                        key: record.key().unwrap_or_default(),
                        value: record.payload(),
                    })),
                    Ok(_) => {}
                    Err(error) => {
                        visit(Err(error));
                        std::thread::sleep(Duration::from_millis(200));
                    }
                }
            }
        })
    }

    /// The id of the Kafka cluster.
    pub fn cluster_id(cluster: &Cluster) -> Option<String> {
        let client: FutureProducer<Cluster> = cluster.create(cluster.clone(), &[]).ok()?;
        client.client().fetch_metadata(Some(&cluster.broker.offsets_topic), TIMEOUT / 5).ok()?;
        client.client().fetch_cluster_id(TIMEOUT / 5)
    }
}
