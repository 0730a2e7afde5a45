//! Reading a table as it lies on disk, and tables that no order suits.

use std::collections::HashMap;

use super::{reads, slow};
use crate::delivery::{CHUNK_KEY, CHUNK_SIZE, INCREMENTAL, READ_ORDER};
use crate::support::proxy::Proxy;
use crate::support::replay::Replay;
use crate::support::writers::Writers;
use crate::support::{Case, Pgwake, env, wait_for};

const SCATTERED: &str = "
    CREATE TABLE t (id int PRIMARY KEY, version int, padding text);
    INSERT INTO t SELECT i, 0, repeat('x', 200) FROM generate_series(0, 1199) i ORDER BY md5(i::text);";

fn wait_mid_blocks(case: &Case, pgwake: &Pgwake) {
    case.wait_mid_snapshot(pgwake, 200);
    assert!(case.state()["progress"].to_string().contains("\"blocks\""));
}

#[test]
fn a_table_with_a_scattered_key_is_read_about_once() {
    let times_read = |order| {
        let case = Case::new(
            "CREATE TABLE t (id uuid PRIMARY KEY, padding text) WITH (autovacuum_enabled = off);
             INSERT INTO t SELECT gen_random_uuid(), repeat('x', 900) FROM generate_series(1, 10000); ANALYZE t",
        );
        let mut case = case.with(&[(READ_ORDER, order)]);
        // A session reports its counts when it ends.
        case.move_to(case.port);
        let count = |column| {
            case.number(&format!("SELECT {column} FROM pg_stat_user_tables JOIN pg_statio_user_tables USING (relid)"))
        };
        let before =
            wait_for("the load's counts", || (count("n_tup_ins") > 0).then(|| count("heap_blks_hit + heap_blks_read")));
        case.start_synced().stop();
        let blocks = case.number("SELECT pg_relation_size('t') / 8192");
        assert_eq!(reads(&case, "t"), 10_000);
        wait_for("the snapshot's counts", || {
            Some((count("heap_blks_hit + heap_blks_read") - before) as f64 / blocks as f64)
                .filter(|times| *times >= 1.0)
        })
    };
    let (chosen, by_key) = (times_read("auto"), times_read("key"));
    assert!(chosen <= 2.0 && by_key > 4.0, "{chosen} and {by_key}");
}

#[test]
fn after_a_kill_only_changed_rows_come_again_and_never_older() {
    let case = slow(SCATTERED, false).with(&[(READ_ORDER, "block")]);
    let writers = Writers::start(
        &case,
        3,
        600,
        &["UPDATE t SET version = version + 1 WHERE id = $a", "DELETE FROM t WHERE id = $a AND $b < 60"],
    );
    let pgwake = case.start();
    wait_mid_blocks(&case, &pgwake);
    pgwake.kill();
    let pgwake = case.start();
    pgwake.wait_for_log("the rest is read in key order");
    writers.wait_for_commits(50);
    writers.finish();
    case.sync(&pgwake);
    case.assert_replays("t", Replay::Upserts);
    let mut versions = HashMap::new();
    for row in case.records("t").iter().map(|record| record.value()["after"].clone()).filter(|row| row.is_object()) {
        let (id, version) = (row["id"].as_i64().unwrap(), row["version"].as_i64().unwrap());
        assert!(versions.insert(id, version).is_none_or(|last| id < 600 && last <= version), "{row}");
    }
    assert!(case.table_state("t")["diverged"].is_null());
}

#[test]
fn rows_that_move_between_two_starts_are_not_lost() {
    for rewrite in ["CLUSTER t USING t_pkey", "UPDATE t SET version = 1 WHERE id % 3 = 0; VACUUM FREEZE t"] {
        let case = slow(SCATTERED, false).with(&[(READ_ORDER, "block")]);
        let pgwake = case.start();
        wait_mid_blocks(&case, &pgwake);
        pgwake.kill();
        rewrite.split("; ").for_each(|statement| drop(case.sql(statement)));
        let _pgwake = case.start_synced();
        case.assert_replays("t", Replay::Upserts);
    }
}

#[test]
fn a_table_without_a_unique_key_keeps_key_order_and_stays_exact() {
    let setup =
        format!("{SCATTERED} ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL; CREATE INDEX ON t (id)");
    let case = slow(&setup, false).with(&[(READ_ORDER, "block"), (CHUNK_KEY, "id")]);
    let writers = Writers::start(&case, 4, 1200, &["UPDATE t SET id = $b WHERE id = $a"]);
    let pgwake = case.start();
    case.wait_mid_snapshot(&pgwake, 200);
    pgwake.kill();
    let pgwake = case.start_synced();
    writers.finish();
    case.sync(&pgwake);
    case.assert_replays("t", Replay::Multiset);
}

#[test]
fn partitions_are_read_one_by_one_whatever_their_columns_order() {
    let case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY HASH (id);
         CREATE TABLE odd (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION odd FOR VALUES WITH (MODULUS 20, REMAINDER 0);
         DO $$ BEGIN FOR n IN 1..19 LOOP
             EXECUTE format('CREATE TABLE p%s PARTITION OF t FOR VALUES WITH (MODULUS 20, REMAINDER %1$s)', n);
         END LOOP; END $$;
         INSERT INTO t SELECT i, 'v' || i FROM generate_series(1, 2000) i; DELETE FROM p19",
    )
    .with(&[("publish.via.partition.root", "true"), ("table.include.list", "public.t")]);
    let _pgwake = case.start_synced();
    case.assert_replays("t", Replay::ByKey);
    let records = case.records("t");
    let ids: Vec<_> = records.iter().map(|record| record.value()["after"]["id"].to_string()).collect();
    assert_eq!(ids, case.sql("SELECT id FROM t ORDER BY tableoid, ctid"));
    assert_eq!(records.last().unwrap().value()["source"]["snapshot"], "last");
}

#[test]
fn a_partition_that_is_added_during_the_read_doubles_no_row() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, padding text) PARTITION BY RANGE (id);
                 CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (2000);
                 INSERT INTO t SELECT i, repeat('x', 200) FROM generate_series(1, 1200) i";
    let case = slow(setup, false).with(&[(READ_ORDER, "block"), ("publish.via.partition.root", "true")]);
    let pgwake = case.start();
    wait_mid_blocks(&case, &pgwake);
    case.sql("CREATE TABLE high PARTITION OF t FOR VALUES FROM (2000) TO (4000)");
    case.sync(&pgwake);
    assert!(pgwake.log().contains("the rest is read in key order"));
    case.assert_replays("t", Replay::ByKey);
}

#[test]
fn a_message_key_that_may_repeat_keeps_key_order() {
    let setup = format!("{SCATTERED} ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL");
    let case = Case::new(&setup).with(&[(READ_ORDER, "block"), ("message.key.columns", "public.t:id")]);
    let _pgwake = case.start_synced();
    assert!(case.records("t").iter().map(|record| record.key()["id"].as_i64().unwrap()).eq(0..1200));
}

#[test]
fn a_table_that_the_server_cannot_sort_is_read_in_no_order() {
    for incremental in [false, true] {
        let mut case = Case::new(
            "CREATE TABLE t (k int, v text); ALTER TABLE t REPLICA IDENTITY FULL;
             INSERT INTO t SELECT i % 5000, repeat('x', 100) FROM generate_series(1, 10000) i; ANALYZE t",
        );
        let role = case.name.clone();
        case.sql(&format!(
            "CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{}'; ALTER ROLE {role} SET temp_file_limit = 0; ALTER ROLE {role} SET work_mem = 64",
            env("PGPASSWORD")
        ));
        case.set("database.user", role).set(CHUNK_KEY, "k").set(INCREMENTAL, incremental);
        let writers = Writers::start(&case, 5, 5000, &["UPDATE t SET k = $b WHERE k = $a"]);
        let pgwake = case.start_synced();
        writers.finish();
        case.sync(&pgwake);
        assert!(pgwake.log().contains("the server cannot sort it"), "{}", pgwake.log());
        case.assert_replays("t", Replay::Multiset);
    }
}

#[test]
fn a_chunk_key_whose_one_value_outlasts_a_transaction_does_not_stop_the_snapshot() {
    let mut case = Case::new(
        "CREATE TABLE t (tenant int, body json); ALTER TABLE t REPLICA IDENTITY FULL; CREATE INDEX ON t (tenant);
         INSERT INTO t SELECT 1, to_json(repeat('x', 1000)) FROM generate_series(1, 12000)",
    )
    .with(&[(CHUNK_KEY, "tenant"), (CHUNK_SIZE, "100"), ("producer.override.transaction.timeout.ms", "6000")]);
    let proxy = Proxy::postgres(&mut case);
    proxy.delay(40);
    let pgwake = case.start_synced();
    assert!(pgwake.log().contains("more rows share one value"), "{}", pgwake.log());
    assert_eq!(reads(&case, "t"), 12000);
}
