//! The cases of `tests/debezium`, replayed through the engine from their `pgoutput.jsonl`, with no server.

#[path = "../../../tests/integration/support/avro.rs"]
mod avro;
#[path = "../../../tests/integration/corpus/compare.rs"]
mod compare;
mod database;
mod driver;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use self::compare::Recorded;
use self::database::Database;
use self::driver::Driver;

/// Every difference, as a line of `differences.tsv` without its id and case.
fn replay(folder: &Path, name: &str) -> BTreeSet<String> {
    let read = |file: &str| std::fs::read_to_string(folder.join(file)).unwrap();
    let mut settings: BTreeMap<String, String> = serde_json::from_str(&read("config.json")).unwrap();
    // Debezium's task fails on a table of this schema, and pgwake refuses to start.
    settings.extend((name == "names-none").then(|| ("schema.exclude.list".into(), "My-Schema".into())));
    let config = crate::config::tests::config(&Vec::from_iter(settings.iter().map(|(key, value)| (&**key, &**value))));
    let mut states = Database::read(&read("pgoutput.jsonl"), &config.capture).into_iter();
    let mut driver = Driver::new(config, states.next().unwrap());
    states.for_each(|database| driver.stream(database));

    let mut expected = compare::by_topic(&read("events.jsonl"));
    for topic in driver.topics.keys().filter(|topic| topic.starts_with("srv.")) {
        expected.entry(topic.clone()).or_default();
    }
    // The recording has the messages with which its test waited for the connector.
    expected.retain(|topic, events| topic != "srv.message" || !events.is_empty());
    let schema_of =
        |framed: &[u8]| driver.schemas[u32::from_be_bytes(framed[1..5].try_into().unwrap()) as usize].clone();
    let (recorded, mut found) = (Recorded::new(&read("schemas.json"), &schema_of), BTreeSet::new());
    for (topic, events) in &expected {
        let lines = recorded.compare(topic, events, driver.topics.get(topic).map_or(&[], |records| records));
        found.extend(lines.iter().map(|line| format!("{topic}\t{line}").replace("srv.public.", "")));
    }
    found
}

#[test]
fn every_case_gives_debeziums_records_but_for_the_listed_differences() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/debezium/cases").read_dir().unwrap();
    let is_failing = |folder: &std::path::PathBuf| {
        let name = folder.file_name().unwrap().to_str().unwrap();
        std::panic::catch_unwind(|| compare::assert_listed(name, &replay(folder, name), "")).is_err()
    };
    let cases: Vec<_> = cases.map(|entry| entry.unwrap().path()).collect();
    let failing: Vec<_> = cases.iter().filter(|folder| is_failing(folder)).collect();
    assert!(!cases.is_empty() && failing.is_empty(), "{failing:?}");
}
