//! `pgwake tail`.

use serde_json::{Value, json};

use crate::support::server::free_port;
use crate::support::{Case, topics};

const TWO_TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)";

fn lines(text: &str) -> Vec<Value> {
    text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|it| serde_json::from_str(it).unwrap()).collect()
}

/// Each record's `op`, or `-` for a tombstone, and its key's `id`.
fn summary(text: &str) -> Vec<String> {
    let line = |line: &Value| format!("{}{}", line["value"]["op"].as_str().unwrap_or("-"), line["key"]["id"]);
    lines(text).iter().map(line).collect()
}

#[track_caller]
fn tail(case: &Case, arguments: &[&str]) -> String {
    case.spawn("tail", arguments).finish().expect(0, &[]).stdout
}

#[test]
fn tail_prints_decimals_and_times_readably() {
    let case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(6,2), free numeric, d date, ts timestamp); INSERT INTO t VALUES (1, -1.5, 0.25, '2024-02-29', '2024-02-29 13:14:15.5')",
    );
    case.start_synced().stop();
    let line: Value = serde_json::from_str(&case.spawn("tail", &["t"]).finish().expect(0, &[]).stdout).unwrap();
    assert_eq!(
        line["value"]["after"],
        json!({ "id": 1, "n": "-1.50", "free": "0.25", "d": "2024-02-29", "ts": "2024-02-29T13:14:15.5" })
    );
}

#[test]
fn the_last_records_are_counted_across_partitions_and_transactions() {
    let case = Case::new(TWO_TABLES);
    topics::create(&case.topic("a"), 3, &[]);
    let pgwake = case.start_synced();
    for id in 1..=6 {
        case.sql(&format!("INSERT INTO a VALUES ({id})"));
        case.sync(&pgwake);
    }
    case.sql("INSERT INTO b VALUES (7); UPDATE b SET id = 8");
    case.sync(&pgwake);
    let mut last = summary(&tail(&case, &["a", "-n", "4"]));
    last.sort();
    assert_eq!(last, ["c3", "c4", "c5", "c6"]);
    assert_eq!(summary(&tail(&case, &["b", "public.a", "--last", "1"])), ["c6", "c8"]);
    assert_eq!(summary(&tail(&case, &["b", "--last", "1000"])), ["c7", "d7", "-7", "c8"]);
    assert_eq!(tail(&case, &["--last", "0"]), "");

    assert_eq!(lines(&tail(&case, &["b", "-n", "1"]))[0].get("headers"), None);
    let moved = lines(&tail(&case, &["b", "-n", "1", "--headers"])).remove(0);
    assert_eq!(moved["headers"]["__debezium.oldkey"], r#"{"id":7}"#);
    case.spawn("tail", &["a", "c"]).finish().expect(2, &["there is no topic for c;"]);
}

#[test]
fn a_table_is_found_in_the_topic_that_it_is_routed_to_and_shares() {
    let mut case = Case::new(TWO_TABLES).with(&[
        ("transforms", "merge"),
        ("transforms.merge.type", "io.debezium.transforms.ByLogicalTableRouter"),
        ("transforms.merge.topic.regex", r"(\w+)\.public\..*"),
        ("transforms.merge.topic.replacement", "all_of_$1"),
    ]);
    let pgwake = case.start_synced();
    case.sql("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2); DELETE FROM a; DELETE FROM b");
    case.sync(&pgwake);
    assert_eq!(summary(&tail(&case, &["a"])), ["c1", "d1", "-1"]);
    assert_eq!(summary(&tail(&case, &["a", "-n", "2"])), ["d1", "-1"]);
    let all = tail(&case, &[]);
    assert_eq!(summary(&all), ["c1", "c2", "d1", "-1", "d2", "-2"]);

    case.set("database.port", free_port());
    assert_eq!(tail(&case, &[&format!("all_of_{}", case.name)]), all);
    case.spawn("tail", &["a"]).finish().expect(2, &["routed topics need their names", "no topic for a"]);
}

#[test]
fn an_outbox_stands_for_the_topics_that_its_rows_name() {
    let mut case = Case::new(
        "CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload text);
         INSERT INTO outbox VALUES (1, 'order', 'k', 'placed'), (2, 'user', 'k', 'joined')",
    )
    .with(&[("transforms", "outbox"), ("transforms.outbox.type", "io.debezium.transforms.outbox.EventRouter")]);
    let topic = format!("events-{}.${{routedByValue}}", case.name);
    case.set("transforms.outbox.route.topic.replacement", topic).start_synced().stop();
    let values: Vec<_> = lines(&tail(&case, &["outbox"])).iter().map(|line| line["value"].clone()).collect();
    assert_eq!(values, ["placed", "joined"]);
}

#[test]
fn following_picks_up_new_topics_and_repeats_nothing() {
    let case = Case::new(TWO_TABLES);
    let follower = case.spawn("tail", &["a", "b", "--follow"]);
    follower.wait_for_log("waiting");
    let _pgwake = case.start_synced();
    for (sql, count) in [("a VALUES (1)", 1), ("b VALUES (2)", 2), ("a VALUES (3)", 3)] {
        case.sql(&format!("INSERT INTO {sql}"));
        follower.wait_until(sql, || lines(&follower.stdout()).len() >= count);
    }
    assert_eq!(summary(&follower.stdout()), ["c1", "c2", "c3"]);
    let late = case.spawn("tail", &["a", "-f", "-n", "1"]);
    late.wait_until("the last record", || !late.stdout().is_empty());
    case.sql("INSERT INTO a VALUES (4)");
    late.wait_until("the next", || lines(&late.stdout()).len() >= 2);
    assert_eq!(summary(&late.stdout()), ["c3", "c4"]);
}

#[test]
fn a_record_that_cannot_be_decoded_is_shown_and_the_rest_follow() {
    let mut case = Case::new("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)");
    let pgwake = case.start_synced();
    topics::produce(&case.topic("a"), "{}", "\0\x7f\x7f\x7f\x7fno such schema");
    case.sql("INSERT INTO a VALUES (2)");
    case.sync(&pgwake);
    let found = case.spawn("tail", &["a"]).finish().expect(1, &["could not be decoded: 1", "value.converter"]);
    assert_eq!(summary(&found.stdout), ["r1", "-null", "c2"]);
    let bad = &lines(&found.stdout)[1];
    assert_eq!(bad["key"], json!({ "base64": "e30=" }));
    assert!(bad["error"].as_str().unwrap().contains("value: the schema registry"), "{bad}");

    let json = "key.converter=org.apache.kafka.connect.json.JsonConverter";
    let found = case.spawn("tail", &["a", "--set", json]).finish().expect(1, &["could not be decoded: 3"]);
    assert!(found.stdout.contains("no schema and payload"), "{}", found.stdout);
    case.set("schema.registry.url", format!("http://127.0.0.1:{}", free_port()));
    assert_eq!(case.spawn("tail", &["a"]).finish().expect(1, &["cannot reach the schema registry"]).stdout, "");
}
