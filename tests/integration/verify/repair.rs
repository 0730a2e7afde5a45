use super::*;
use crate::support::replay::Replay;
use crate::support::writers::Writers;

const SHOP: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, n int, note text);
    INSERT INTO orders SELECT i, 0, 'note' || i FROM generate_series(1, 300) i;
    CREATE TABLE scans (till int, n int, note text);
    ALTER TABLE scans REPLICA IDENTITY FULL;
    INSERT INTO scans SELECT i, 0, 'note' || i FROM generate_series(1, 300) i, generate_series(1, 2)";

/// Keeps transactions open across the steps of a comparison, and the topics short.
const PAUSE: &str = "SELECT pg_sleep(0.2)";
const WRITES: [&str; 8] = [
    PAUSE,
    PAUSE,
    "UPDATE orders SET n = n + 1 WHERE id = $a",
    "DELETE FROM orders WHERE id = $a",
    "INSERT INTO orders VALUES ($a, $b, 'new') ON CONFLICT DO NOTHING",
    "UPDATE scans SET n = $b WHERE till = $a",
    "DELETE FROM scans WHERE ctid = (SELECT ctid FROM scans WHERE till = $a LIMIT 1)",
    "INSERT INTO scans VALUES ($a, 0, 'new')",
];

fn shop() -> Case {
    Case::new(SHOP).with(&PARTITIONS).with(&[(CHUNK_KEY, "public.scans:till")])
}

/// As a consumer that adds up the changes sees it, to whom their order is nothing.
#[track_caller]
fn assert_adds_up(case: &Case, table: &str) {
    let (columns, rows) = case.rows(table, "true");
    let mut copies = std::collections::BTreeMap::<String, i64>::new();
    rows.into_iter().for_each(|row| *copies.entry(row).or_default() -= 1);
    for event in case.records(table).iter().map(Record::value) {
        for (row, sign) in [(&event["before"], -1), (&event["after"], 1)].into_iter().filter(|(row, _)| !row.is_null())
        {
            *copies
                .entry(Value::from_iter(columns.iter().map(|column| row[column].clone())).to_string())
                .or_default() += sign;
        }
    }
    copies.retain(|_, copies| *copies != 0);
    assert!(copies.is_empty(), "{copies:?}");
}

/// Loses order 201, alters 202 and brings back 203.
fn damage_orders(case: &Case) {
    let orders = case.records("orders");
    let order = |note| holding(&orders, note).remove(0);
    let lost = Record { value: None, ..order("note201") };
    append(
        &case.topic("orders"),
        &[lost, altered(order("note202"), "note202", "fake202"), order("note203"), order("note204")],
    );
}

/// Doubles a scan twice, deletes one a second time, and makes one up.
fn damage_scans(case: &Case) {
    let scans = case.records("scans");
    let scan = |note| holding(&scans, note).pop().unwrap();
    append(
        &case.topic("scans"),
        &[scan("note201"), scan("note201"), scan("note203"), altered(scan("note202"), "note202", "fake202")],
    );
}

fn find_and_repair(case: &Case) {
    let pgwake = case.start_synced();
    let writers = Writers::start(case, 1, 100, &WRITES);
    case.sql("DELETE FROM orders WHERE id = 203; DELETE FROM scans WHERE till = 203");
    writers.wait_for_commits(5);
    verify(case, &[], 0);
    damage_orders(case);
    damage_scans(case);
    let found = verify(case, &[], 1);
    assert_eq!((counts(&found["orders"]), counts(&found["scans"])), ([1, 1, 1], [1, 3, 0]), "{found}");
    let example = &found["orders"]["examples"][2];
    assert_eq!((&example["key"], &example["columns"]), (&json!({ "id": 202 }), &json!(["note"])));
    assert_eq!((&example["table"]["note"], &example["topic"]["note"]), (&json!("note202"), &json!("fake202")));

    // Two at once, each with findings that the other makes stale.
    let rival = case.spawn("verify", &["--repair"]);
    verify(case, &["--repair"], 0);
    rival.finish().expect(0, &[]);
    writers.finish();
    case.sync(&pgwake);
    assert_eq!(holding(&case.records("orders"), "note201").len(), 2);
    assert_eq!(holding(&case.records("scans"), "note201").len(), 6);
    assert!(!pgwake.stop().log.contains("note20"));
}

#[test]
fn deleted_altered_and_doubled_records_are_found_and_repaired_under_writes() {
    let case = shop();
    find_and_repair(&case);
    assert_adds_up(&case, "scans");
    let orders = case.records("orders");
    let of = |id| orders.iter().filter(move |record| record.key()["id"] == id);
    assert_eq!([201, 202, 203].map(|id| of(id).map(Record::operation).collect::<String>()), ["r-r", "rrr", "rd-rd-"]);
    let delete = of(203).nth(4).unwrap().value();
    assert_eq!((&delete["before"]["note"], &delete["source"]["txId"]), (&json!("note203"), &Value::Null));
    assert!(of(202).next_back().is_some_and(|record| record.value()["after"]["note"] == "note202"));
}

#[test]
fn json_topics_are_repaired_too() {
    find_and_repair(&shop().with(&[
        ("key.converter", JSON),
        ("key.converter.schemas.enable", "false"),
        ("value.converter", JSON),
    ]));
}

#[test]
fn unwrapped_rows_are_judged_by_key_without_their_transactions() {
    let case = shop().with(&[
        ("transforms", "unwrap"),
        ("transforms.unwrap.type", "io.debezium.transforms.ExtractNewRecordState"),
        ("transforms.unwrap.delete.tombstone.handling.mode", "rewrite"),
        ("transforms.unwrap.add.fields", "op,source.ts_ms"),
    ]);
    let pgwake = case.start_synced();
    let writers = Writers::start(&case, 2, 100, &WRITES);
    case.sql("DELETE FROM orders WHERE id = 203");
    case.sync(&pgwake);
    damage_orders(&case);
    let found = verify(&case, &["--repair"], 1);
    assert_unknown(&found["scans"], "no unique key");
    assert_eq!((counts(&found["orders"]["before_repair"]), &found["orders"]["verdict"]), ([1, 1, 1], &json!("equal")));
    writers.finish();
    let last = case.records("orders").into_iter().rfind(|record| record.key()["id"] == 203).unwrap().value();
    assert_eq!((&last["__deleted"], &last["__op"]), (&json!("true"), &json!("d")));
}

#[test]
fn a_lost_slot_is_made_good_once_across_a_crash_and_undoes_no_write() {
    let case = shop();
    case.start_synced().stop();
    case.drop_slot();
    case.sql(
        "UPDATE orders SET note = 'gap' WHERE id <= 200; DELETE FROM orders WHERE id > 250;
         INSERT INTO orders SELECT i, 0, 'gap' FROM generate_series(301, 320) i;
         DELETE FROM scans WHERE till <= 50; INSERT INTO scans SELECT i % 100, 7, 'gap' FROM generate_series(1, 200) i",
    );
    let exact =
        |found: Value| assert_eq!((counts(&found["orders"]), counts(&found["scans"])), ([20, 50, 200], [200, 100, 0]));
    case.spawn("reattach", &[]).finish().expect(0, &[]);
    let mut pgwake = case.spawn("run", &["--set", "snapshot.max.rows.per.second=100"]);
    case.sync(&pgwake);
    exact(verify(&case, &[], 1));

    // The writers change the very rows that are being repaired.
    let writers = Writers::start(&case, 3, 320, &WRITES);
    let repair = case.spawn("verify", &["--repair"]);
    let has_fixes =
        |table| case.records(table).iter().any(|record| record.value()["source"]["snapshot"] == "incremental");
    pgwake.wait_until("a part of the repair", || has_fixes("scans"));
    pgwake.kill();
    assert!(!is_sound(&case, "scans") && is_sound(&case, "orders"));
    pgwake = case.start();
    assert!(repair.finish().expect(0, &[]).stdout.contains("after the repair:\npublic.orders: equal"));
    writers.finish();
    case.sync(&pgwake);
    case.assert_replays("orders", Replay::Upserts);
    assert_adds_up(&case, "scans");
    assert!(is_sound(&case, "scans"));
    // Nothing was published twice, and then taken back.
    let fixes = case.records("scans").into_iter().filter(|record| record.value()["source"]["txId"].is_null());
    assert_eq!(fixes.count(), 300);
    assert!(!pgwake.stop().log.contains("orders: repairing"));
}

fn is_sound(case: &Case, table: &str) -> bool {
    let known = case.table_state(table);
    known["diverged"].is_null() && known["repair"].is_null()
}

#[test]
fn a_write_between_the_comparison_and_its_fix_stands() {
    let case = Case::new("CREATE TABLE t (id int PRIMARY KEY, note text)");
    let case = case.with(&[("snapshot.max.rows.per.second", "20")]);
    let pgwake = case.start_synced();
    case.sql("INSERT INTO t VALUES (41, 'skipped'); TRUNCATE t; INSERT INTO t VALUES (0, 'kept')");
    case.sql("INSERT INTO t SELECT i, 'old' FROM generate_series(1, 40) i");
    case.sync(&pgwake);
    let lost: Vec<_> =
        holding(&case.records("t"), "old").into_iter().map(|record| Record { value: None, ..record }).collect();
    append(&case.topic("t"), &lost);
    let repair = case.spawn("verify", &["--repair"]);
    pgwake.wait_for_log("repairing 40 missing, 1 extra");
    case.sql("UPDATE t SET note = 'new' WHERE id = 40; DELETE FROM t WHERE id = 39");
    repair.finish().expect(0, &[]);
    let records = case.records("t");
    let history =
        |id| records.iter().filter(|record| record.key()["id"] == id).map(Record::operation).collect::<String>();
    assert_eq!([38, 41].map(history), ["c-r", "cd-"]);
    assert!(history(39).ends_with("d-") && history(40).ends_with('u'));
    assert!(is_sound(&case, "t") && !pgwake.stop().log.contains("repairing 1 "));
}

#[test]
fn a_busy_row_with_a_wrong_toast_value_is_repaired_and_a_mark_without_a_difference_is_cleared() {
    let case = Case::new(&format!(
        "CREATE TABLE docs (id int PRIMARY KEY, n int, body text); INSERT INTO docs VALUES (0, 0, 'first' || {LARGE});
         CREATE TABLE t (id int PRIMARY KEY)"
    ));
    let pgwake = case.start_synced();
    case.sql("TRUNCATE t");
    append(&case.topic("docs"), &[altered(case.records("docs").remove(0), "first", "wrong")]);
    let writers = Writers::start(&case, 4, 1, &["UPDATE docs SET n = n + 1; SELECT pg_sleep(0.02)"]);
    wait_until("the mark", || !is_sound(&case, "t"));
    let repaired = verify(&case, &["--repair"], 0);
    assert_eq!(
        (counts(&repaired["docs"]["before_repair"]), counts(&repaired["t"]["before_repair"])),
        ([0, 0, 1], [0; 3])
    );
    writers.finish();
    assert!(is_sound(&case, "t") && pgwake.stop().log.contains("pgwake verify --repair"));
}

#[test]
fn thousands_of_rows_of_a_partitioned_table_are_repaired_within_the_publications_filter() {
    let case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int, unlisted int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (3000);
         INSERT INTO t SELECT i, 0, 0 FROM generate_series(0, 2999) i;
         CREATE TABLE high (unlisted int, n int, id int PRIMARY KEY);
         INSERT INTO high SELECT 0, 1, i FROM generate_series(3000, 5999) i",
    );
    let (filter, rows) = if case.version() >= 15 { ("(id, n) WHERE (id % 10 <> 0)", 2700) } else { ("", 3000) };
    case.sql(&format!("CREATE PUBLICATION dbz_publication FOR TABLE t {filter} WITH (publish_via_partition_root)"));
    let case = case.with(&[("publication.autocreate.mode", "disabled")]);
    let pgwake = case.start_synced();
    case.sql(
        "ALTER TABLE t DETACH PARTITION low; ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (3000) TO (6000)",
    );
    let report = &verify(&case, &["--repair"], 0)["t"];
    assert_eq!((counts(&report["before_repair"]), &report["diverged"]), ([rows, rows, 0], &Value::Null));
    assert_eq!(case.operations("t"), ["r", "d-", "r"].map(|op| op.repeat(rows as usize)).concat());
    pgwake.stop();
}
