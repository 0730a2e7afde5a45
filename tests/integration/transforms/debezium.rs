//! Debezium's transforms.

use serde_json::json;

use super::{ITEMS, UNWRAP, lines, parsed, play, published, transformed};

const MODE: &str = "delete.tombstone.handling.mode";
const ROUTER: &str = "io.debezium.transforms.outbox.EventRouter";
const OUTBOX: &str =
    "CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text, payload json,
                                           at timestamp DEFAULT '2020-01-01 00:00:01.234567', note text DEFAULT 'n')";

#[test]
fn each_unwrap_mode_has_its_own_form_of_a_delete() {
    let deleted = r#"{"id":1} {"id":1,"label":null,"amount":7,"__deleted":"true"}"#;
    let modes: [(&[_], &[&str]); 6] = [
        (&[], &[r#"{"id":1} null"#]),
        (&[(MODE, "delete-to-tombstone")], &[r#"{"id":1} -"#]),
        (&[(MODE, "drop")], &[]),
        (&[(MODE, "rewrite")], &[deleted]),
        (&[(MODE, "rewrite-with-tombstone")], &[deleted, r#"{"id":1} -"#]),
        (&[("delete.handling.mode", "drop"), ("drop.tombstones", "false")], &[r#"{"id":1} -"#]),
    ];
    for (options, expected) in modes {
        let case = transformed(ITEMS, &[(UNWRAP, options)]).with(&[("skipped.operations", "none")]);
        let pgwake = play(&case, "DELETE FROM items; TRUNCATE items; INSERT INTO items VALUES (2, 'b', 20)");
        let lines = lines(&published(&pgwake, &case.topic("items"), expected.len() + 2));
        assert_eq!(lines[1..lines.len() - 1], *expected, "{options:?}");
        assert!(lines[0].starts_with(r#"{"id":1} {"id":1,"label":"a","amount":10"#), "{lines:?}");
        assert!(lines[lines.len() - 1].starts_with(r#"{"id":2} {"id":2,"label":"b","amount":20"#), "{lines:?}");
    }
}

#[test]
fn unwrap_copies_parts_of_the_envelope_to_fields_and_headers() {
    let options = [
        (MODE, "rewrite-with-tombstone"),
        ("add.fields", "op:o,source.table,snapshot,file"),
        ("add.headers", "op,schema"),
        ("add.headers.prefix", "h."),
    ];
    let case = transformed(ITEMS, &[(UNWRAP, &options)]);
    let pgwake = play(&case, "DELETE FROM items");
    let records = published(&pgwake, &case.topic("items"), 3);
    assert_eq!(
        lines(&records)[..2],
        [
            r#"{"id":1} {"id":1,"label":"a","amount":10,"__deleted":"false","__o":"r","__source_table":"items","__snapshot":"last"}"#,
            r#"{"id":1} {"id":1,"label":null,"amount":7,"__deleted":"true","__o":"d","__source_table":"items","__snapshot":null}"#,
        ]
    );
    assert_eq!((records[0].header("h.op"), records[0].header("h.schema")), (Some("r"), Some("public")));
    assert_eq!(records[2].headers, [("h.op".into(), Some("d".into()))]);
    pgwake.wait_for_log("names file, which events do not have");
}

#[test]
fn unwrap_routes_by_a_column_unless_it_is_null() {
    let case =
        transformed("CREATE TABLE items (id int PRIMARY KEY, topic text)", &[(UNWRAP, &[("route.by.field", "topic")])]);
    let pgwake = play(&case, "INSERT INTO items VALUES (1, current_database()), (2, NULL)");
    assert_eq!(lines(&published(&pgwake, &case.topic("items"), 1)), [r#"{"id":2} {"id":2,"topic":null}"#]);
    assert_eq!(parsed(published(&pgwake, &case.name, 1)[0].key.as_deref()), json!({ "id": 1 }));
}

#[test]
fn the_outbox_router_publishes_inserts_alone() {
    let options = [
        ("route.topic.replacement", "${routedByValue}.events"),
        ("table.field.event.timestamp", "at"),
        ("table.fields.additional.placement", "note:header:remark"),
        ("route.tombstone.on.empty.payload", "true"),
    ];
    let case = transformed(OUTBOX, &[(ROUTER, &options)]);
    let pgwake = play(
        &case,
        r#"INSERT INTO outbox VALUES (1, current_database(), 'k', '{"a": 1}');
           UPDATE outbox SET note = 'm'; DELETE FROM outbox;
           INSERT INTO outbox VALUES (2, current_database(), NULL, '[]'), (3, current_database(), 'k', NULL)"#,
    );
    let records = published(&pgwake, &format!("{}.events", case.name), 3);
    assert_eq!(lines(&records), [r#""k" "{\"a\": 1}""#, r#"null "[]""#, r#""k" -"#]);
    assert_eq!((records[0].header("id"), records[0].header("remark")), (Some("1"), Some("n")));
    assert_eq!(records[0].timestamp, 1_577_836_801_234);
}

#[test]
fn the_outbox_router_expands_payloads_whose_arrays_have_one_type() {
    let options = [
        ("route.topic.replacement", "${routedByValue}"),
        ("table.expand.json.payload", "true"),
        ("table.fields.additional.placement", "note:envelope"),
    ];
    let case = transformed(OUTBOX, &[(ROUTER, &options)]);
    let pgwake = play(
        &case,
        r#"INSERT INTO outbox VALUES (1, current_database(), 'k', '{"a": {"b": [1, 2]}, "c": null, "d": []}'),
                                     (2, current_database(), 'k', '{"a":[1,2.5]}'), (3, current_database(), 'k', NULL)"#,
    );
    assert_eq!(
        lines(&published(&pgwake, &case.name, 3)),
        [
            r#""k" {"payload":{"a":{"b":[1,2]}},"note":"n"}"#,
            r#""k" {"payload":"{\"a\":[1,2.5]}","note":"n"}"#,
            r#""k" {"payload":null,"note":"n"}"#,
        ]
    );
}

#[test]
fn the_logical_table_router_keeps_the_keys_of_shards_apart() {
    let options = [
        ("topic.regex", r"(.*)_\d"),
        ("topic.replacement", "$1"),
        ("key.field.name", "shard"),
        ("key.field.regex", r".*_(\d)"),
        ("key.field.replacement", "$1"),
    ];
    let setup = "CREATE TABLE part_1 (id int PRIMARY KEY); CREATE TABLE part_2 (id int PRIMARY KEY)";
    let case = transformed(setup, &[("io.debezium.transforms.ByLogicalTableRouter", &options)])
        .with(&[("value.converter.schemas.enable", "true")]);
    let pgwake = play(&case, "INSERT INTO part_1 VALUES (1); INSERT INTO part_2 VALUES (1)");
    let records = published(&pgwake, &case.topic("part"), 2);
    let keys: Vec<_> = records.iter().map(|record| parsed(record.key.as_deref())).collect();
    assert_eq!(keys, [json!({ "id": 1, "shard": "1" }), json!({ "id": 1, "shard": "2" })]);
    assert_eq!(parsed(records[1].value.as_deref())["schema"]["name"], case.topic("part.Envelope"));
}
