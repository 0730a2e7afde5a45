//! DDL and TRUNCATE, in mid-snapshot and while streaming.

use serde_json::json;

use super::{reads, slow, wait_diverged};
use crate::delivery::{RATE, items};
use crate::support::replay::Replay;
use crate::support::{Case, topics};

/// Runs `ddl` and some writes in the middle of a snapshot, in both modes.
fn in_mid_snapshot(settings: &[(&str, &str)], ddl: &str, check: impl Fn(&Case, &crate::support::Pgwake)) {
    for incremental in [false, true] {
        let case = slow(
            &format!("{}ALTER TABLE items ADD n int, ADD gone int; UPDATE items SET n = id", items(900)),
            incremental,
        )
        .with(settings);
        let pgwake = case.start();
        case.wait_mid_snapshot(&pgwake, 100);
        case.sql("UPDATE items SET v = 'before' WHERE n IN (1, 899)");
        case.sql(ddl);
        case.sql("UPDATE items SET v = 'after' WHERE n IN (2, 900); DELETE FROM items WHERE n IN (3, 898)");
        case.sync(&pgwake);
        check(&case, &pgwake);
    }
}

#[test]
fn adding_and_dropping_columns_in_mid_snapshot_loses_nothing() {
    in_mid_snapshot(&[], "ALTER TABLE items ADD added int, DROP gone", |case, _| {
        case.assert_replays("items", Replay::ByKey);
        assert!(case.table_state("items")["diverged"].is_null());
    });
}

#[test]
fn widening_the_key_in_mid_snapshot_keeps_the_cursor() {
    in_mid_snapshot(&[], "ALTER TABLE items ALTER id TYPE bigint", |case, pgwake| {
        case.assert_replays("items", Replay::ByKey);
        wait_diverged(case, pgwake, "items", "rewritten");
    });
}

#[test]
fn renaming_the_key_in_mid_snapshot_starts_the_table_over() {
    in_mid_snapshot(&[], "ALTER TABLE items RENAME id TO code", |case, pgwake| {
        assert!(pgwake.log().contains("starts over"));
        case.assert_replays("items", Replay::Upserts);
    });
}

#[test]
fn a_rewrite_in_mid_snapshot_does_not_read_as_an_empty_table() {
    in_mid_snapshot(&[], "VACUUM FULL items", |case, _| {
        case.assert_replays("items", Replay::ByKey);
        assert!(case.table_state("items")["diverged"].is_null());
    });
}

const REFILL: &str = "TRUNCATE items; INSERT INTO items SELECT i, 'new', i FROM generate_series(1, 1000, 3) i";

#[test]
fn a_published_truncate_in_mid_snapshot_reaches_every_partition() {
    in_mid_snapshot(
        &[("skipped.operations", "none"), ("topic.creation.default.partitions", "3")],
        REFILL,
        |case, _| {
            case.assert_replays("items", Replay::ByKey);
            assert_eq!(case.operations("items").matches('t').count(), 3);
            assert!(case.table_state("items")["diverged"].is_null());
        },
    );
}

#[test]
fn a_skipped_truncate_in_mid_snapshot_loses_no_live_row_and_is_reported() {
    in_mid_snapshot(&[], REFILL, |case, pgwake| {
        wait_diverged(case, pgwake, "items", "truncate_skipped");
        let (columns, rows) = case.rows("items", "true");
        let replayed = crate::support::replay::replay(&case.records("items"), Replay::Upserts, &columns);
        assert!(rows.iter().all(|row| replayed.contains(row)));
    });
}

#[test]
fn a_table_rewritten_before_its_turn_is_read_whole() {
    let case = slow(
        &format!(
            "{}CREATE TABLE later (id int PRIMARY KEY, n int); INSERT INTO later VALUES (1, 1), (2, 2)",
            items(600)
        ),
        false,
    );
    let pgwake = case.start();
    case.wait_mid_snapshot(&pgwake, 20);
    case.sql("ALTER TABLE later ALTER n TYPE bigint USING n * 10; INSERT INTO later VALUES (3, 3)");
    case.sync(&pgwake);
    case.assert_replays("later", Replay::ByKey);
    assert!(case.table_state("later")["diverged"].is_null());
}

#[test]
fn a_delete_that_the_publication_left_out_before_a_tables_turn_is_not_missed() {
    let later = "CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1), (2)";
    let case = slow(&format!("{}{later}", items(600)), false);
    let pgwake = case.start();
    case.wait_mid_snapshot(&pgwake, 20);
    case.sql(
        "ALTER PUBLICATION dbz_publication SET (publish = 'insert'); DELETE FROM later WHERE id = 1;
         ALTER PUBLICATION dbz_publication SET (publish = 'insert, update, delete, truncate')",
    );
    case.sync(&pgwake);
    case.assert_replays("later", Replay::ByKey);
    assert!(pgwake.log().contains("later: changed since the snapshot began"));
}

#[test]
fn a_table_dropped_in_mid_snapshot_does_not_stop_the_others() {
    for incremental in [false, true] {
        let case = slow(
            &format!(
                "{}CREATE TABLE z (id int PRIMARY KEY); INSERT INTO z SELECT generate_series(1, 2000); ANALYZE",
                items(900)
            ),
            incremental,
        )
        .with(&[(RATE, "600")]);
        let pgwake = case.start();
        case.wait_mid_snapshot(&pgwake, 20);
        case.sql("DROP TABLE items");
        case.sync(&pgwake);
        assert_eq!(reads(&case, "z"), 2000);
    }
}

#[test]
fn a_column_added_with_a_default_diverges_until_the_table_is_read_again() {
    let case = Case::new(&items(3));
    case.start_synced().stop();
    case.sql("ALTER TABLE items ADD state text NOT NULL DEFAULT 'new'");
    let pgwake = case.start();
    wait_diverged(&case, &pgwake, "items", "column_added");
    case.spawn("snapshot", &["items"]).finish().expect(0, &[]);
    case.sync(&pgwake);
    case.assert_replays("items", Replay::Upserts);
    assert!(case.table_state("items")["diverged"].is_null());
}

#[test]
fn what_happens_to_partitions_is_not_streamed_and_is_reported() {
    let table = |name: &str| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE {name}_1 PARTITION OF {name} FOR VALUES IN (1); INSERT INTO {name} VALUES (1);"
        )
    };
    let case = Case::new(&["attach", "detach", "emptied", "vacuumed", "filled"].map(table).concat());
    let case = case.with(&[("publish.via.partition.root", "true"), ("table.include.list", "public.[a-z]+")]);
    let pgwake = case.start_synced();
    case.sql("VACUUM FULL vacuumed");
    case.sql("CREATE TABLE x_2 (id int PRIMARY KEY); INSERT INTO x_2 VALUES (2)");
    case.sql("ALTER TABLE attach ATTACH PARTITION x_2 FOR VALUES IN (2); ALTER TABLE detach DETACH PARTITION detach_1; TRUNCATE emptied_1; ALTER TABLE filled ADD n int DEFAULT 1");
    for (table, reason) in [
        ("attach", "partition_attached"),
        ("detach", "partition_removed"),
        ("emptied", "partition_truncated"),
        ("filled", "column_added"),
    ] {
        wait_diverged(&case, &pgwake, table, reason);
    }
    assert!(case.table_state("vacuumed")["diverged"].is_null());
}

#[test]
fn rows_that_a_new_table_never_streamed_are_read_or_reported() {
    let setup = "CREATE TABLE old (id int PRIMARY KEY); INSERT INTO old VALUES (1); CREATE TABLE grown (id int PRIMARY KEY) PARTITION BY LIST (id)";
    let case = Case::new(setup).with(&[("publish.via.partition.root", "true")]);
    case.start_synced().stop();
    case.sql("CREATE TABLE adopter (id int PRIMARY KEY) PARTITION BY LIST (id); ALTER TABLE adopter ATTACH PARTITION old DEFAULT");
    case.sql("CREATE TABLE seeded (id int PRIMARY KEY); INSERT INTO seeded VALUES (1); ALTER TABLE seeded ADD n int DEFAULT 5");
    case.sql("CREATE TABLE part (id int PRIMARY KEY); INSERT INTO part VALUES (1); ALTER TABLE grown ATTACH PARTITION part DEFAULT");
    let pgwake = case.start_synced();
    case.assert_replays("adopter", Replay::ByKey);
    case.assert_replays("seeded", Replay::ByKey);
    wait_diverged(&case, &pgwake, "grown", "partition_attached");
}

#[test]
fn a_backlog_neither_clears_a_later_divergence_nor_undoes_its_mending() {
    let mut case = Case::new(&items(2)).with(&[("skipped.operations", "none")]);
    case.start_synced().stop();
    for sql in ["TRUNCATE items", "INSERT INTO items VALUES (1, 'a')", "ALTER TABLE items ADD n int DEFAULT 5"] {
        case.sql(sql);
    }
    case.start_synced().stop();
    assert_eq!(case.table_state("items")["diverged"], "column_added");
    case.sql("UPDATE items SET v = 'b'");
    case.sql("ALTER TABLE items ADD m int DEFAULT 6");
    let _pgwake = case.set("snapshot.mode", "always").start_synced();
    case.assert_replays("items", Replay::Upserts);
    assert!(case.table_state("items")["diverged"].is_null());
}

#[test]
fn a_table_made_again_long_after_its_drop_is_reported() {
    let case = Case::new(&items(2));
    let pgwake = case.start_synced();
    case.sql("DROP TABLE items");
    pgwake.wait_for_log("was dropped");
    case.sql(&items(1));
    wait_diverged(&case, &pgwake, "items", "replaced");
}

#[test]
fn events_keep_the_columns_of_their_time_across_alters_made_while_stopped() {
    let case = Case::new(&items(0));
    case.start_synced().stop();
    for sql in [
        "INSERT INTO items VALUES (1, '1')",
        "ALTER TABLE items ALTER v TYPE int USING v::int",
        "INSERT INTO items VALUES (2, NULL)",
        "ALTER TABLE items ADD w bool",
        "UPDATE items SET v = 2, w = true WHERE id = 2",
        "ALTER TABLE items ALTER v SET NOT NULL, DROP w",
        "INSERT INTO items VALUES (3, 3)",
    ] {
        case.sql(sql);
    }
    let _pgwake = case.start_synced();
    let rows: Vec<_> = case.records("items").iter().map(|record| record.value()["after"].clone()).collect();
    assert_eq!(
        json!(rows),
        json!([{ "id": 1, "v": "1" }, { "id": 2, "v": null }, { "id": 2, "v": 2, "w": true }, { "id": 3, "v": 3 }])
    );
}

#[test]
fn a_schema_that_the_registry_rejects_stops_the_connector_until_it_is_allowed() {
    let case = Case::new(&items(1));
    let pgwake = case.start_synced();
    let subject = format!("{}-value", case.topic("items"));
    topics::set_compatibility(&subject, "BACKWARD");
    case.sql("INSERT INTO items VALUES (2, '2'); ALTER TABLE items ALTER v TYPE int USING 0; INSERT INTO items VALUES (3, 3)");
    pgwake.finish().expect(1, &["public.items:", &subject, "field v "]);
    topics::set_compatibility(&subject, "NONE");
    let _pgwake = case.start_synced();
    assert_eq!(case.operations("items"), "rcc");
}
