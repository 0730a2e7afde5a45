//! `pgwake verify`, on topics that are sound and on topics that were changed behind the connector's back.

mod judging;
mod repair;

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;

use crate::support::{Case, Record, env};

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const CHUNK_KEY: &str = "scan.incremental.snapshot.chunk.key-column";
const PARTITIONS: [(&str, &str); 2] =
    [("topic.creation.default.partitions", "3"), ("topic.creation.default.replication.factor", "1")];
/// A value that PostgreSQL stores out of line.
const LARGE: &str = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))";

/// Each table's report, by its bare name.
#[track_caller]
fn verify(case: &Case, arguments: &[&str], code: i32) -> Value {
    let outcome = case.spawn("verify", &[arguments, &["--json"]].concat()).finish();
    assert_eq!(outcome.code, code, "{}\n{}", outcome.stdout, outcome.log);
    let all: Value = serde_json::from_str(&outcome.expect(code, &[]).stdout).unwrap();
    assert_eq!(all["equal"], code == 0);
    let name = |report: &Value| report["table"].as_str().unwrap().replace("public.", "");
    all["tables"].as_array().unwrap().iter().map(|report| (name(report), report.clone())).collect()
}

/// Missing, extra and different rows.
fn counts(report: &Value) -> [u64; 3] {
    ["missing", "extra", "different"].map(|kind| report[kind].as_u64().unwrap_or_else(|| panic!("{report}")))
}

#[track_caller]
fn assert_unknown(report: &Value, phrase: &str) {
    assert!(report["verdict"] == "unknown" && report["reason"].as_str().unwrap().contains(phrase), "{report}");
}

fn append(topic: &str, records: &[Record]) {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", env("KAFKA_BOOTSTRAP_SERVERS")).set("max.in.flight", "1");
    let producer: BaseProducer = config.create().unwrap();
    for record in records {
        let mut message = BaseRecord::<[u8], [u8]>::to(topic).partition(record.partition);
        (message.key, message.payload) = (record.key.as_deref(), record.value.as_deref());
        producer.send(message).unwrap();
    }
    producer.flush(Duration::from_secs(60)).unwrap();
}

fn position(record: &Record, text: &str) -> Option<usize> {
    record.value.as_ref()?.windows(text.len()).position(|window| window == text.as_bytes())
}

/// The records whose values hold this text, in any format.
fn holding(records: &[Record], text: &str) -> Vec<Record> {
    records.iter().filter(|record| position(record, text).is_some()).cloned().collect()
}

/// With one text replaced by another of its length.
fn altered(mut record: Record, old: &str, new: &str) -> Record {
    let at = position(&record, old).unwrap();
    record.value.as_mut().unwrap()[at..at + old.len()].copy_from_slice(new.as_bytes());
    record
}
