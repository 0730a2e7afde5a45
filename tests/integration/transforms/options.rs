//! The connector's own options that the recorded cases leave open.

use serde_json::{Value, json};

use super::{ITEMS, JSON, parsed, play, published};
use crate::support::Case;

#[test]
fn a_change_of_key_is_skipped_as_a_delete_and_a_create() {
    for (skipped, expected) in [("u", "rcd-cd-t"), ("d", "rcuct"), ("c", "rud-d-t"), ("c,d", "rut")] {
        let case = Case::new(ITEMS).with(&[("skipped.operations", skipped)]);
        let pgwake = play(
            &case,
            "INSERT INTO items VALUES (2); UPDATE items SET label = 'b' WHERE id = 2;
             UPDATE items SET id = 3 WHERE id = 2; DELETE FROM items WHERE id = 1; TRUNCATE items",
        );
        published(&pgwake, &case.topic("items"), expected.len());
        assert_eq!(case.operations("items"), expected, "skipping {skipped}");
    }
}

#[test]
fn the_replica_identity_is_set_for_the_tables_named() {
    let case = Case::new(&format!("{ITEMS} CREATE TABLE others (id int PRIMARY KEY)"))
        .with(&[("replica.identity.autoset.values", "public.it.*:FULL")]);
    let pgwake = play(&case, "UPDATE items SET label = 'b'");
    assert_eq!(published(&pgwake, &case.topic("items"), 2)[1].value()["before"]["label"], "a");
    assert_eq!(case.sql("SELECT relreplident FROM pg_class WHERE relname = 'others'"), ["d"]);
}

#[test]
fn the_action_query_runs_with_each_heartbeat() {
    let case = Case::new("CREATE TABLE beats (id serial PRIMARY KEY)")
        .with(&[("heartbeat.interval.ms", "100"), ("heartbeat.action.query", "INSERT INTO beats DEFAULT VALUES")]);
    let pgwake = case.start();
    assert_eq!(published(&pgwake, &case.topic("beats"), 2)[1].key(), json!({ "id": 2 }));
    let heartbeats = published(&pgwake, &format!("__debezium-heartbeat.{}", case.name), 2);
    assert_eq!(heartbeats[0].key(), json!({ "serverName": case.name }));
}

/// The Connect schemas of a row's fields, and the row.
fn first_row(setup: &str, settings: &[(&str, &str)]) -> (Value, Value) {
    let case = Case::new(setup).with(&[("value.converter", JSON)]).with(settings);
    let mut value = parsed(published(&case.start(), &case.topic("items"), 1)[0].value.as_deref());
    (value["schema"]["fields"][1]["fields"].take(), value["payload"]["after"].take())
}

#[test]
fn source_types_are_propagated_by_the_name_of_the_type() {
    let setup = "CREATE TABLE items (id int PRIMARY KEY, label varchar(20)); INSERT INTO items VALUES (1)";
    let (fields, _) = first_row(setup, &[("datatype.propagate.source.type", r".*\.VARCHAR")]);
    assert_eq!(fields[0].get("parameters"), None);
    assert_eq!(
        fields[1]["parameters"],
        json!({
            "__debezium.source.column.type": "VARCHAR",
            "__debezium.source.column.length": "20",
            "__debezium.source.column.scale": "0",
            "__debezium.source.column.name": "label",
        })
    );
}

#[test]
fn truncation_cuts_any_string_and_wins_over_a_mask() {
    let setup = "CREATE TABLE items (id int PRIMARY KEY, document json, label text);
                 INSERT INTO items VALUES (123456, '[1, 2]', 'abcdef')";
    let (fields, row) =
        first_row(setup, &[("column.truncate.to.3.chars", ".*"), ("column.mask.with.5.chars", r".*\.label")]);
    assert_eq!(row, json!({ "id": 123_456, "document": "[1,", "label": "abc" }));
    assert_eq!(fields[0]["parameters"], json!({ "truncateLength": "3" }));
}

#[test]
fn rare_defaults_and_arrays_have_the_schemas_that_debezium_gives_them() {
    let setup =
        "CREATE TABLE items (flag bool DEFAULT 1 = 1, page xml DEFAULT '<a/>', words tsvector[], rings circle[],
                                     id serial PRIMARY KEY);
                 INSERT INTO items VALUES (true, NULL, '{a}', '{\"<(1,2),3>\"}')";
    let (fields, row) = first_row(setup, &[("include.unknown.datatypes", "true"), ("binary.handling.mode", "hex")]);
    assert_eq!((&fields[0]["default"], &fields[1]["default"]), (&json!(false), &json!("<a/>")));
    assert_eq!(
        fields[2]["items"],
        json!({ "type": "string", "optional": false, "name": "io.debezium.data.Tsvector", "version": 1 })
    );
    assert_eq!(row["rings"], json!([hex::encode("<(1.0,2.0),3.0>")]));
}
