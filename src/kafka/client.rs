//! What all of a connector's clients share: settings, logging and the reading of errors.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use crate::config::{Broker, Config};
use crate::error::{Error, Kind, Result, misconfigured, transient};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const FENCED: &str = "another instance with the same name and group.id has taken over; run only one";

/// Clones share the last complaint of any client, and the order to give up.
#[derive(Clone)]
pub struct Cluster {
    pub broker: Arc<Broker>,
    client_id: String,
    complaint: Arc<Mutex<String>>,
    cancelled: Arc<AtomicBool>,
}

impl ClientContext for Cluster {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {level:?} {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {error}: {reason}");
        let is_summary = matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF));
        if let (false, Ok(mut complaint)) = (is_summary, self.complaint.lock()) {
            reason.clone_into(&mut complaint);
        }
    }
}

impl ConsumerContext for Cluster {}

impl Cluster {
    pub fn new(config: &Config) -> Self {
        let client_id = format!("pgwake-{}", config.name);
        Self {
            broker: Arc::new(config.broker.clone()),
            client_id,
            complaint: Arc::default(),
            cancelled: Arc::default(),
        }
    }

    /// Makes calls that wait in steps return.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) { Err(transient!("the work was cancelled")) } else { Ok(()) }
    }

    pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
        settings: &[(&str, &str)],
    ) -> Result<T> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.broker.servers)
            .set("client.id", &self.client_id)
            .set("socket.keepalive.enable", "true")
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.max.ms", "1000")
            .set("enable.metrics.push", "false");
        let connection = self.broker.connection.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in connection.chain(settings.iter().copied()) {
            config.set(key, value);
        }
        config.create_with_context(context).map_err(|error| match error {
            // The error's own text holds the value, which may be a secret.
            KafkaError::ClientConfig(_, _, key, _) => {
                misconfigured!("the Kafka client does not accept the value for {key}")
            }
            other => misconfigured!("the Kafka client cannot be set up: {other}"),
        })
    }

    pub(super) fn unreachable(&self) -> Error {
        let complaint = self.complaint.lock().map(|text| text.clone()).unwrap_or_default();
        let cause = if complaint.is_empty() { "no broker answered" } else { &complaint };
        transient!(
            "cannot reach Kafka at {}: {cause}; check bootstrap.servers and the security settings, and that the brokers are running",
            self.broker.servers
        )
    }

    /// Decides whether a failure while `doing` something is worth another attempt.
    pub(super) fn failure(&self, doing: impl std::fmt::Display, code: Code) -> Error {
        let remedy = match code {
            Code::Fenced | Code::ProducerFenced | Code::TransactionCoordinatorFenced => FENCED,
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed | Code::GroupAuthorizationFailed => {
                "grant the principal Describe, Read and Write on the topic, and Create if pgwake is to create it"
            }
            Code::TransactionalIdAuthorizationFailed => {
                "grant the principal Write and Describe on the transactional id, or set exactly.once.source.support=disabled"
            }
            Code::InvalidTransactionTimeout => {
                "lower producer.override.transaction.timeout.ms to the broker's transaction.max.timeout.ms"
            }
            Code::UnsupportedFeature | Code::UnsupportedVersion => {
                "for a broker without transactions, set exactly.once.source.support=disabled"
            }
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                "raise the topic's max.message.bytes, or leave the large column out"
            }
            Code::InvalidRecord => "a compacted topic takes no record without a key; set its cleanup.policy to delete",
            Code::InvalidTimestamp => {
                "the broker limits how far a record's timestamp may lie from now; raise the topic's message.timestamp limits"
            }
            Code::UnknownPartition => "a record names a partition that the topic does not have; add partitions",
            Code::InvalidTopic
            | Code::InvalidConfig
            | Code::InvalidPartitions
            | Code::InvalidReplicationFactor
            | Code::PolicyViolation => {
                "check the topic's name and the topic.creation settings, or create the topic yourself"
            }
            Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve => return self.unreachable(),
            _ => return transient!("Kafka failed while {doing}: {code}"),
        };
        Error::new(Kind::Fatal, format!("Kafka refused while {doing}: {code}; {remedy}"))
    }

    pub(super) fn explain(&self, doing: impl std::fmt::Display, error: &KafkaError) -> Error {
        match error {
            KafkaError::Transaction(error) => self.failure(format!("{doing} ({})", error.string()), error.code()),
            KafkaError::AdminOp(code) => self.failure(doing, *code),
            other => self.failure(doing, other.rdkafka_error_code().unwrap_or(Code::Unknown)),
        }
    }
}
