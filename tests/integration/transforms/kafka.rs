//! Kafka's transforms and predicates.

use serde_json::json;

use super::{ITEMS, UNWRAP, lines, parsed, play, published, transformed};

const PREDICATES: &[(&str, &str)] = &[
    ("predicates", "tombstone,moved,logs"),
    ("predicates.tombstone.type", "org.apache.kafka.connect.transforms.predicates.RecordIsTombstone"),
    ("predicates.moved.type", "org.apache.kafka.connect.transforms.predicates.HasHeaderKey"),
    ("predicates.moved.name", "__debezium.oldkey"),
    ("predicates.logs.type", "org.apache.kafka.connect.transforms.predicates.TopicNameMatches"),
    ("predicates.logs.pattern", ".*logs"),
];

#[test]
fn a_chain_edits_the_fields_of_keys_and_values_in_order() {
    let case = transformed(
        ITEMS,
        &[
            (UNWRAP, &[]),
            ("ValueToKey", &[("fields", "label,id")]),
            ("ReplaceField$Key", &[("renames", "label:name")]),
            ("MaskField$Value", &[("fields", "label"), ("replacement", "x")]),
            ("MaskField$Value", &[("fields", "amount")]),
            ("ReplaceField$Value", &[("exclude", "id")]),
            ("InsertField$Value", &[("static.field", "site"), ("static.value", "eu"), ("partition.field", "part")]),
        ],
    );
    let pgwake = play(&case, "INSERT INTO items VALUES (2, NULL, NULL)");
    assert_eq!(
        lines(&published(&pgwake, &case.topic("items"), 2)),
        [
            r#"{"name":"a","id":1} {"label":"x","amount":0,"part":null,"site":"eu"}"#,
            r#"{"name":null,"id":2} {"label":null,"amount":null,"part":null,"site":"eu"}"#,
        ]
    );
}

#[test]
fn a_transform_can_take_a_null_for_its_default() {
    let mask = [("fields", "amount,label"), ("replacement", "12"), ("replace.null.with.default", "true")];
    let case = transformed(ITEMS, &[(UNWRAP, &[]), ("MaskField$Value", &mask)]);
    let pgwake = play(&case, "INSERT INTO items VALUES (2, NULL, NULL)");
    assert_eq!(lines(&published(&pgwake, &case.topic("items"), 2))[1], r#"{"id":2} {"id":2,"label":null,"amount":12}"#);
}

#[test]
fn extract_field_follows_a_path_and_passes_tombstones() {
    let nested = [("field", "after.label"), ("field.syntax.version", "V2")];
    let case = transformed(ITEMS, &[("ExtractField$Key", &[("field", "id")]), ("ExtractField$Value", &nested)]);
    let pgwake = play(&case, "DELETE FROM items");
    assert_eq!(lines(&published(&pgwake, &case.topic("items"), 3)), [r#"1 "a""#, "1 null", "1 -"]);
}

#[test]
fn schema_metadata_and_inserted_fields_show_in_the_schema() {
    let case = transformed(
        ITEMS,
        &[
            ("InsertField$Key", &[("topic.field", "topic!")]),
            ("SetSchemaMetadata$Key", &[("schema.name", "shop.Id"), ("schema.version", "4")]),
        ],
    )
    .with(&[("key.converter.schemas.enable", "true")]);
    let pgwake = case.start();
    let fields = json!([
        { "type": "int32", "optional": false, "field": "id" },
        { "type": "string", "optional": false, "field": "topic" },
    ]);
    assert_eq!(
        parsed(published(&pgwake, &case.topic("items"), 1)[0].key.as_deref()),
        json!({
            "schema": { "type": "struct", "fields": fields, "optional": false, "name": "shop.Id", "version": 4 },
            "payload": { "id": 1, "topic": case.topic("items") },
        })
    );
}

#[test]
fn predicates_choose_the_records_that_a_transform_sees() {
    let case = transformed(
        &format!("{ITEMS} CREATE TABLE logs (id int PRIMARY KEY)"),
        &[
            ("Filter", &[("predicate", "tombstone")]),
            ("ExtractField$Value", &[("field", "op")]),
            ("ExtractField$Key", &[("field", "id"), ("predicate", "moved"), ("negate", "true")]),
            ("RegexRouter", &[("regex", r"(.*)\.\w+"), ("replacement", "$1.items"), ("predicate", "logs")]),
        ],
    )
    .with(PREDICATES);
    let pgwake = play(&case, "UPDATE items SET id = 2; INSERT INTO logs VALUES (9)");
    assert_eq!(
        lines(&published(&pgwake, &case.topic("items"), 4)),
        [r#"1 "r""#, r#"1 "d""#, r#"{"id":2} "c""#, r#"9 "c""#]
    );
}

#[test]
fn what_cannot_be_applied_is_refused_before_anything_is_created() {
    let case = transformed(ITEMS, &[("com.example.Custom", &[]), ("Filter", &[("predicate", "own")])])
        .with(&[("predicates", "own"), ("predicates.own.type", "com.example.Own")]);
    case.start()
        .finish()
        .expect(2, &["transforms.s0.type", "com.example.Custom is not built in", "predicates.own.type"]);
    assert!(!case.has_slot());

    let case = transformed(ITEMS, &[("ExtractField$Key", &[("field", "ident")])]);
    case.start().finish().expect(2, &["transforms.s0", "public.items", "no field ident"]);
    assert!(!case.has_slot());
}
