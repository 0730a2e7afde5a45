//! Creating topics, and checking those that exist.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Cluster;
use super::client::TIMEOUT;
use crate::config::TopicSettings;
use crate::error::{Error, Kind, Result, fatal, misconfigured, transient};
use crate::model::batch::Route;

pub struct Topics {
    cluster: Cluster,
    admin: AdminClient<Cluster>,
    /// Topics found ready, and whether for keys that repeat.
    ready: HashSet<(String, bool)>,
}

impl Topics {
    /// Fails if no broker answers, or if one turns a client away.
    pub fn connect(cluster: &Cluster) -> Result<Self> {
        cluster.reach()?;
        let admin = cluster.create(cluster.clone(), &[("allow.auto.create.topics", "false")])?;
        Ok(Self { cluster: cluster.clone(), admin, ready: HashSet::new() })
    }

    /// `None` if the topic does not exist.
    pub fn partitions(&self, topic: &str) -> Result<Option<usize>> {
        let doing = format!("looking up the topic {topic}");
        let metadata = self
            .admin
            .inner()
            .fetch_metadata(Some(topic), TIMEOUT)
            .map_err(|error| self.cluster.explain(&doing, &error))?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(Code::from) {
            None => Ok(Some(found.partitions().len())),
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::LeaderNotAvailable) => Ok(None),
            Some(code) => Err(self.cluster.failure(doing, code)),
        }
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let metadata = self
            .admin
            .inner()
            .fetch_metadata(None, TIMEOUT)
            .map_err(|error| self.cluster.explain("listing topics", &error))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().into()).collect())
    }

    /// `None` if the topic is missing, or the principal may not see its settings.
    fn cleanup_policy(&self, topic: &str) -> Result<Option<String>> {
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let results = block_on(self.admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options));
        let results =
            results.map_err(|error| self.cluster.explain(format!("reading the settings of {topic}"), &error))?;
        Ok(results.into_iter().flatten().find_map(|resource| resource.get("cleanup.policy")?.value.clone()))
    }

    pub fn create(&self, topics: &BTreeMap<&str, TopicSettings>) -> Result<()> {
        let requests = topics.iter().map(|(name, settings)| {
            let topic = NewTopic::new(name, settings.partitions, TopicReplication::Fixed(settings.replication));
            settings.configs.iter().fold(topic, |topic, (key, value)| topic.set(key, value))
        });
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT * 6)).operation_timeout(Some(TIMEOUT * 3));
        let results = block_on(self.admin.create_topics(&requests.collect::<Vec<_>>(), &options));
        for result in results.map_err(|error| self.cluster.explain("creating topics", &error))? {
            let topic = match result {
                Ok(topic) => {
                    tracing::info!("created the topic {topic}");
                    topic
                }
                Err((topic, Code::TopicAlreadyExists)) => topic,
                Err((topic, code)) => return Err(self.cluster.failure(format!("creating the topic {topic}"), code)),
            };
            let started = Instant::now();
            while !self.is_served(&topic)? {
                self.cluster.check_cancelled()?;
                if started.elapsed() > TIMEOUT * 3 {
                    return Err(transient!("the topic {topic} was created, but the brokers do not serve it"));
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        Ok(())
    }

    /// A new partition is listed before its leader takes records, and a first batch that is turned
    /// away may cost a whole transaction.
    fn is_served(&self, topic: &str) -> Result<bool> {
        let answers = |partition| self.admin.inner().fetch_watermarks(topic, partition, TIMEOUT).is_ok();
        Ok(self.partitions(topic)?.is_some_and(|count| (0..count as i32).all(answers)))
    }

    /// Creates the offsets topic if need be, and gives its number of partitions.
    pub fn prepare_offsets(&self) -> Result<usize> {
        let broker = &self.cluster.broker;
        self.prepare_compacted("offset.storage.topic", &broker.offsets_topic, &broker.offsets_settings)
    }

    /// The same for any topic that must keep each key's last record. `key` is the option that names it.
    pub fn prepare_compacted(&self, key: &str, topic: &str, settings: &TopicSettings) -> Result<usize> {
        if self.partitions(topic)?.is_none() {
            self.create(&[(topic, settings.clone())].into())?;
        } else if let Some(policy) = self.cleanup_policy(topic)?.filter(|policy| policy != "compact") {
            return Err(misconfigured!(
                "{key}: {topic} has cleanup.policy={policy}, which would delete its records; set it to compact"
            ));
        }
        self.partitions(topic)?.ok_or_else(|| transient!("the topic {topic} has disappeared"))
    }

    /// Refuses compacted topics for tables whose keys repeat.
    pub fn check<'a>(&self, routes: impl IntoIterator<Item = &'a Route>) -> Result<()> {
        let mut problems = Vec::new();
        for Route { topic, origin, .. } in routes.into_iter().filter(|route| route.keys_repeat) {
            if self.partitions(topic)?.is_some()
                && self.cleanup_policy(topic)?.is_some_and(|policy| policy.contains("compact"))
            {
                problems.push(format!("the topic {topic} is compacted, but {origin} has no unique key, so compaction would delete live rows; set the topic's cleanup.policy to delete"));
            }
        }
        Error::all(Kind::Config, &problems)
    }

    /// Makes the topics of these routes ready for records.
    pub fn prepare<'a>(&mut self, routes: impl Iterator<Item = &'a Route>) -> Result<()> {
        let new: Vec<_> = routes.filter(|route| self.ready.insert((route.topic.clone(), route.keys_repeat))).collect();
        self.check(new.iter().copied())?;
        let creation = &self.cluster.broker.topics;
        let mut missing = BTreeMap::new();
        for route in new {
            if self.cluster.lease.as_ref().is_some_and(|lease| lease.reserves(&route.topic)) {
                return Err(fatal!(
                    "{}: the topic {} is the group's own; route it elsewhere",
                    route.origin,
                    route.topic
                ));
            }
            if creation.enabled && self.partitions(&route.topic)?.is_none() {
                let settings: &mut TopicSettings =
                    missing.entry(&*route.topic).or_insert_with(|| creation.settings(&route.topic).clone());
                if route.keys_repeat {
                    settings.configs.insert("cleanup.policy".into(), "delete".into());
                }
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        match self.create(&missing) {
            // Under Kafka Connect the broker may have been creating them on first use, as it still can.
            Err(error) if error.message.contains("AuthorizationFailed") => {
                tracing::warn!("{error}");
                Ok(())
            }
            result => result,
        }
    }

    pub fn require(&self, topic: &str) -> Result<usize> {
        self.partitions(topic)?
            .ok_or_else(|| fatal!("the topic {topic} does not exist; create it, or set topic.creation.enable=true"))
    }
}
