//! The limits on a connector: a bare read, and the floor, which is that read beside a bare producer.
//!
//! The two run at once and do not wait for each other. The clock runs from the query until both are done.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use serde_json::{Value, json};

use crate::cpu::Processes;
use crate::kafka::{self, Ends, TIMEOUT};
use crate::readers::Source;
use crate::specimens::Specimens;
use crate::{Result, join};

/// The floor has every advantage that pgwake's producer has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TRANSACTION: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    events: u64,
    /// Produces as many records to this topic.
    #[arg(long, requires = "specimens")]
    topic: Option<String>,
    /// The records to repeat, from `check`.
    #[arg(long, requires = "topic")]
    specimens: Option<PathBuf>,
    #[command(flatten)]
    processes: Processes,
    #[command(subcommand)]
    source: Source,
}

struct BareProducer<'a> {
    topic: &'a str,
    specimens: Specimens,
    producer: ThreadedProducer<DefaultProducerContext>,
}

impl<'a> BareProducer<'a> {
    fn open(topic: &'a str, specimens: Specimens) -> Result<Self> {
        Ends::open(topic)?;
        let mut config = kafka::settings()?;
        config.set("transactional.id", topic).set("compression.type", "lz4").set("linger.ms", "1000");
        config.set("queue.buffering.max.messages", "20000");
        let producer: ThreadedProducer<_> = config.set("delivery.report.only.error", "true").create()?;
        producer.init_transactions(TIMEOUT)?;
        let this = Self { topic, specimens, producer };
        // Finding the leader is start-up, which the connectors' clocks leave out too.
        this.produce(1)?;
        Ok(this)
    }

    fn send(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let headers = self.specimens.headers.iter().map(|(key, value)| Header { key, value: Some(value) });
        let headers = headers.fold(OwnedHeaders::new_with_capacity(self.specimens.headers.len()), OwnedHeaders::insert);
        let mut record = BaseRecord::to(self.topic).partition(0).key(key).payload(value).headers(headers);
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), again)) => record = again,
                Err((error, _)) => return Err(error.into()),
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// A record that was not delivered makes this fail.
    fn commit(&self) -> Result<()> {
        // rdkafka's own flush polls in steps of 100 ms.
        // SAFETY: the pointer is that of a live client, and librdkafka's calls are thread safe.
        unsafe { rdkafka::bindings::rd_kafka_flush(self.producer.client().native_ptr(), TIMEOUT.as_millis() as i32) };
        Ok(self.producer.commit_transaction(TIMEOUT)?)
    }

    fn produce(&self, events: u64) -> Result<()> {
        self.producer.begin_transaction()?;
        let mut begun = Instant::now();
        for (index, (key, value)) in (0..events).zip(self.specimens.records.iter().cycle()) {
            if index % 1024 == 0 && begun.elapsed() > TRANSACTION {
                self.commit()?;
                self.producer.begin_transaction()?;
                begun = Instant::now();
            }
            self.send(key, value)?;
        }
        self.commit()
    }
}

pub fn run(options: &Options) -> Result<Value> {
    let producer = match options.topic.as_ref().zip(options.specimens.as_ref()) {
        Some((topic, specimens)) => Some(BareProducer::open(topic, Specimens::read(specimens)?)?),
        None => None,
    };
    let mut wire = options.source.connect()?;
    let processes = options.processes.with("connector", std::process::id());
    let (before, started) = (processes.sample()?, Instant::now());
    let seconds = |()| started.elapsed().as_secs_f64();
    let (read, produced) = std::thread::scope(|scope| {
        let producing = producer.as_ref().map(|producer| scope.spawn(|| producer.produce(options.events).map(seconds)));
        (options.source.read(&mut wire, options.events).map(seconds), producing.map(join).transpose())
    });
    let (read, produced) = (read?, produced?);
    Ok(json!({
        "seconds": read.max(produced.unwrap_or(0.0)),
        "read_seconds": read,
        "produce_seconds": produced,
        "cpu_seconds": processes.used(&before, &processes.sample()?),
    }))
}
