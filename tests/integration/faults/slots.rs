//! Slots that are lost, taken or replaced, and a database that is another.

use serde_json::json;

use super::{BRISK, TABLES, assert_recovered, assert_recovered_beside, start, writers};
use crate::support::api::Worker;
use crate::support::replay::Replay;
use crate::support::server::Server;
use crate::support::{Case, column, connect};

#[test]
fn an_invalidated_slot_has_a_state_and_a_metric_and_when_needed_reads_again() {
    let server = Server::start_with("max_slot_wal_keep_size = 16MB\nmin_wal_size = 32MB");
    let mut case = Case::on(server.port, TABLES);
    let worker = start(&case);
    assert!(worker.metric("pgwake_slot_headroom_bytes").is_some_and(|bytes| bytes > 0.0 && bytes.is_finite()));
    worker.process.stop();
    for _ in 0..4 {
        case.sql("UPDATE keyed SET v = v + 1; SELECT pg_switch_wal()");
    }
    case.sql("CHECKPOINT");
    let worker = Worker::alone(&case, &[]);
    let status = worker.wait_for_state(&case.name, "FAILED");
    assert!(status["trace"].as_str().unwrap().contains("max_slot_wal_keep_size"), "{status}");
    worker.wait_for_health(503, "pgwake reattach");
    assert_eq!(
        ["lost", "headroom_bytes"].map(|name| worker.metric(&format!("pgwake_slot_{name}"))),
        [Some(1.0), Some(0.0)]
    );
    drop(worker);
    case.set("snapshot.mode", "when_needed");
    let worker = start(&case);
    case.assert_replays("keyed", Replay::Upserts);
    assert_eq!(worker.metric("pgwake_diverged_tables"), Some(2.0));
}

#[test]
fn a_slot_in_use_is_waited_for_and_named() {
    let case = Case::new(TABLES).with(&BRISK).with(&[("slot.max.retries", "1"), ("slot.retry.delay.ms", "200")]);
    case.start_synced().stop();
    let holder = crate::support::server::hold_slot(&case);
    case.start().finish().expect(1, &["is in use by the server process", "slot.name"]);
    let worker = Worker::alone(&case, &[]);
    worker.wait_for_health(503, "is in use");
    let writers = writers(&case);
    drop(holder);
    assert_recovered_beside(writers, &case, &worker);
}

#[test]
fn reattach_goes_on_from_a_new_slot_with_no_snapshot_and_marks_the_tables() {
    let case = Case::new(TABLES);
    let pgwake = case.start_synced();
    case.spawn("reattach", &[]).finish().expect(1, &["is in use"]);
    pgwake.stop();
    assert!(case.spawn("reattach", &[]).finish().expect(0, &[]).stdout.contains("nothing to do"));
    case.drop_slot();
    case.sql("DELETE FROM keyed WHERE id = 0");
    case.start().finish().expect(1, &["no longer exists", "pgwake reattach"]);
    assert!(case.spawn("reattach", &[]).finish().expect(0, &[]).stdout.contains("verify --repair"));
    case.sql("INSERT INTO keyed VALUES (1, 1)");
    case.start_synced().stop();
    assert_eq!(case.operations("keyed"), "r".repeat(100) + "c");
    assert_eq!(case.table_state("copies")["diverged"], "slot_lost");
}

#[test]
fn after_an_upgrade_one_step_resumes_without_a_snapshot() {
    let mut old = Case::new(TABLES);
    old.start_synced().stop();
    let server = Server::start_with("");
    column(&mut connect(server.port, "postgres").unwrap(), &format!("CREATE DATABASE {}", old.name));
    let mut client = connect(server.port, &old.name).unwrap();
    column(
        &mut client,
        &format!(
            "CREATE TABLE shifts_the_oids (); DROP TABLE shifts_the_oids; {TABLES} CREATE PUBLICATION dbz_publication FOR ALL TABLES"
        ),
    );
    column(&mut client, &format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", old.name));
    column(&mut client, "DELETE FROM keyed WHERE id = 0; INSERT INTO copies VALUES (1, 1)");
    old.move_to(server.port);
    old.set("database.port", server.port);
    old.start().finish().expect(1, &["belongs to the database system", "pgwake reattach"]);
    old.spawn("reattach", &["--nothing-missed"]).finish().expect(0, &[]);
    assert_recovered(&old, &start(&old));
    assert_eq!(old.operations("keyed"), "r".repeat(100) + "d-");
}

#[test]
fn a_slot_that_is_dropped_on_stop_holds_no_wal_and_the_next_start_marks_the_gap() {
    let case = Case::new(TABLES).with(&[("slot.drop.on.stop", "true")]);
    case.start_synced().stop();
    assert!(!case.has_slot());
    let pgwake = case.start_synced();
    assert_eq!(case.table_state("keyed")["diverged"], json!("slot_lost"));
    pgwake.stop();
}

#[test]
#[ignore = "slow"]
fn the_slot_keeps_up_with_a_gigabyte_in_an_unpublished_table() {
    let case =
        Case::new(&format!("{TABLES} CREATE TABLE other (v text); ALTER TABLE other ALTER v SET STORAGE EXTERNAL"))
            .with(&[("table.include.list", "public.keyed"), ("publication.autocreate.mode", "filtered")]);
    let worker = start(&case);
    for _ in 0..10 {
        case.sql("INSERT INTO other SELECT repeat('x', 1 << 20) FROM generate_series(1, 103)");
    }
    let now = &case.sql("SELECT pg_current_wal_lsn()")[0];
    let passed = format!(
        "SELECT count(*) FROM pg_replication_slots WHERE slot_name = '{}' AND restart_lsn >= '{now}'",
        case.name
    );
    worker.process.wait_until("the slot to let go", || case.number(&passed) == 1 || case.sql("CHECKPOINT").len() > 1);
    worker.process.wait_until("the metric", || worker.metric("pgwake_slot_retained_wal_bytes") < Some(1e8));
}
