//! Converters, and the registry behind Avro.

use serde_json::json;

use super::{ITEMS, JSON, STRING, UNWRAP, lines, parsed, play, published, transformed};
use crate::support::{Case, topics};

#[test]
fn the_string_converter_prints_structs_as_java_does() {
    let case = transformed(ITEMS, &[(UNWRAP, &[])]).with(&[("key.converter", STRING), ("value.converter", STRING)]);
    let pgwake = play(&case, "INSERT INTO items VALUES (2, NULL, 5); DELETE FROM items WHERE id = 1");
    assert_eq!(
        lines(&published(&pgwake, &case.topic("items"), 3)),
        ["Struct{id=1} Struct{id=1,label=a,amount=10}", "Struct{id=2} Struct{id=2,amount=5}", "Struct{id=1} -"]
    );
}

#[test]
fn the_string_converter_fills_in_no_defaults() {
    let case = transformed(ITEMS, &[]).with(&[("value.converter", STRING)]);
    let pgwake = play(&case, "DELETE FROM items");
    let lines = lines(&published(&pgwake, &case.topic("items"), 2));
    assert!(lines[0].contains(",snapshot=last,"), "{lines:?}");
    assert!(lines[1].contains(" Struct{before=Struct{id=1},source=") && !lines[1].contains("snapshot"), "{lines:?}");
}

#[test]
fn json_decimals_are_base64_or_numbers() {
    let setup = "CREATE TABLE items (price numeric(5,2) PRIMARY KEY); INSERT INTO items VALUES (1.5)";
    let case = transformed(setup, &[(UNWRAP, &[])]).with(&[("value.converter.decimal.format", "NUMERIC")]);
    assert_eq!(lines(&published(&case.start(), &case.topic("items"), 1)), [r#"{"price":"AJY="} {"price":1.50}"#]);
}

#[test]
fn a_null_becomes_its_default_only_on_request() {
    let setup = format!("{ITEMS} UPDATE items SET amount = NULL");
    let cases: [(&[_], _); 4] = [
        (&[], json!(null)),
        (&[("value.converter.ignore.default.for.nullables", "false")], json!(7)),
        (&[("value.converter", JSON)], json!(null)),
        (&[("value.converter", JSON), ("value.converter.replace.null.with.default", "true")], json!(7)),
    ];
    for (settings, expected) in cases {
        let case = Case::new(&setup).with(settings);
        let record = published(&case.start(), &case.topic("items"), 1).remove(0);
        let is_json = case.config.contains_key("value.converter");
        let value = if is_json { parsed(record.value.as_deref())["payload"].take() } else { record.value() };
        assert_eq!(value["after"], json!({ "id": 1, "label": "a", "amount": expected }), "{settings:?}");
    }
}

#[test]
fn subjects_are_named_by_the_strategy_of_each_side() {
    let case = Case::new(ITEMS).with(&[
        ("key.converter.key.subject.name.strategy", "io.confluent.kafka.serializers.subject.RecordNameStrategy"),
        (
            "value.converter.value.subject.name.strategy",
            "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy",
        ),
    ]);
    let topic = case.topic("items");
    let record = published(&case.start(), &topic, 1).remove(0);
    for (subject, bytes) in [(format!("{topic}.Key"), record.key), (format!("{topic}-{topic}.Envelope"), record.value)]
    {
        let latest = topics::registry_get(&format!("/subjects/{subject}/versions/latest"));
        assert_eq!(latest["schema"], topics::schema_text(&bytes.unwrap()));
    }
}

#[test]
fn without_auto_registration_a_schema_must_be_there_already() {
    let key = "value.converter.auto.register.schemas";
    let mut case = Case::new(ITEMS).with(&[(key, "false")]);
    let topic = case.topic("items");
    case.start().finish().expect(1, &[&format!("{topic}-value"), "auto.register.schemas=true"]);
    case.set(key, true).start_synced().stop();
    let pgwake = play(case.set(key, false), "INSERT INTO items VALUES (2)");
    assert_eq!(published(&pgwake, &topic, 2)[1].value()["after"]["id"], 2);
}
