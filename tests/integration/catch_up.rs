//! Reading a backlog by SQL, and changing between that and the stream.

use crate::support::replay::Replay;
use crate::support::server::Server;
use crate::support::writers::Writers;
use crate::support::{Case, Pgwake};

pub const MOST_BYTES: &str = "catch.up.max.wal.bytes";
const BY_SQL: &str = "catching up by SQL";
const SETUP: &str = "
    CREATE TABLE items (id int PRIMARY KEY, note text);
    CREATE TABLE copies (k int); CREATE INDEX ON copies (k); ALTER TABLE copies REPLICA IDENTITY FULL;";
const WRITES: &[&str] = &[
    "INSERT INTO copies VALUES ($a), ($a)",
    "DELETE FROM copies WHERE ctid = (SELECT ctid FROM copies WHERE k = $a LIMIT 1)",
];

/// A server of its own, so that all WAL is the test's, with a connector that has run and stopped.
fn stopped(server: &Server) -> Case {
    let case = Case::on(server.port, SETUP).with(&[(MOST_BYTES, "1000000")]);
    case.start_synced().stop();
    case
}

/// About 300 bytes of WAL a row. A checkpoint lets the slot's `restart_lsn` move.
fn insert(case: &Case, rows: std::ops::Range<u32>, step: u32) {
    for first in rows.step_by(step as usize) {
        case.sql(&format!(
            "INSERT INTO items SELECT i, repeat(md5(i::text), 5) FROM generate_series({first}, {first} + {step} - 1) i"
        ));
        if first % 2000 == 0 {
            case.sql("CHECKPOINT");
        }
    }
}

#[track_caller]
fn assert_exact(case: &Case, pgwake: &Pgwake) {
    case.sync(pgwake);
    case.assert_replays("items", Replay::ByKey);
    case.assert_replays("copies", Replay::Multiset);
    assert!(case.table_state("items")["diverged"].is_null());
}

#[test]
fn a_backlog_comes_once_in_several_calls_and_the_stream_follows() {
    let server = Server::start_with("");
    let case = stopped(&server);
    let writers = Writers::start(&case, 1, 50, WRITES);
    insert(&case, 0..8000, 100);
    // Larger than a block, and than a call.
    insert(&case, 8000..13000, 5000);
    case.sql("SELECT pg_logical_emit_message(false, 'note', 'once')");
    insert(&case, 13000..16000, 100);
    let pgwake = case.start();
    case.keep_up(&pgwake);
    writers.finish();
    assert_exact(&case, &pgwake);
    assert!(pgwake.log().matches(BY_SQL).count() >= 3, "{}", pgwake.log());
    let messages = crate::support::topics::read(&format!("{}.message", case.name));
    assert_eq!(messages.iter().filter(|it| it.value()["message"]["prefix"] == "note").count(), 1);
}

#[test]
fn kills_while_catching_up_lose_and_double_nothing() {
    let server = Server::start_with("");
    let case = stopped(&server);
    let writers = Writers::start(&case, 2, 50, WRITES);
    insert(&case, 0..30000, 500);
    for calls in [1, 2, 1, 2] {
        let (pgwake, before) = (case.start(), case.offset().unwrap()["lsn"].clone());
        pgwake.wait_until("some calls", || {
            let log = pgwake.log();
            log.matches(BY_SQL).count() >= calls && case.offset().unwrap()["lsn"] != before
                || log.contains("streaming from")
        });
        pgwake.kill();
    }
    writers.finish();
    assert_exact(&case, &case.start());
}

#[test]
fn a_stream_that_falls_behind_is_left_and_taken_up_again() {
    let server = Server::start_with("");
    let case = Case::on(server.port, SETUP).with(&[(MOST_BYTES, "64000000")]);
    let pgwake = case.start_synced();
    pgwake.signal(rustix::process::Signal::STOP);
    insert(&case, 0..50000, 1000);
    pgwake.signal(rustix::process::Signal::CONT);
    pgwake.wait_until("the stream again", || pgwake.log().matches("streaming from").count() >= 2);
    assert!(pgwake.log().contains(BY_SQL));
    assert_exact(&case, &pgwake);
}

#[test]
fn the_stream_takes_the_backlog_where_the_server_refuses_the_call() {
    let server = Server::start_with("");
    let mut case = stopped(&server);
    let role = case.name.clone();
    case.sql(&format!(
        "CREATE ROLE {role} LOGIN REPLICATION PASSWORD '{}'; GRANT SELECT ON items, copies TO {role};
         REVOKE EXECUTE ON FUNCTION pg_logical_slot_peek_binary_changes FROM PUBLIC",
        crate::support::env("PGPASSWORD")
    ));
    case.set("database.user", &role);
    let refusals =
        [("42501", "GRANT EXECUTE ON FUNCTION pg_logical_slot_peek_binary_changes TO PUBLIC"), ("53400", "SELECT 1")];
    case.sql(&format!("ALTER ROLE {role} SET temp_file_limit = 0; ALTER ROLE {role} SET work_mem = 64"));
    for (first, (sqlstate, change)) in (0..).step_by(2000).zip(refusals) {
        insert(&case, first..first + 2000, 100);
        let pgwake = case.start();
        assert_exact(&case, &pgwake);
        pgwake.stop().expect(0, &["cannot be read by SQL", sqlstate]);
        case.sql(change);
    }
}

#[test]
fn a_connector_that_commits_may_wait_for_only_streams() {
    let server = Server::start_with("synchronous_standby_names = '*'\nsynchronous_commit = local");
    let case = stopped(&server);
    insert(&case, 0..2000, 100);
    let pgwake = case.start();
    assert_exact(&case, &pgwake);
    assert!(!pgwake.log().contains(BY_SQL));
}

#[test]
fn a_backlog_of_messages_outside_transactions_comes_once_and_without_a_restart() {
    let server = Server::start_with("");
    let case = stopped(&server);
    case.sql("SELECT count(pg_logical_emit_message(false, 'note', repeat('x', 2000))) FROM generate_series(1, 1500)");
    case.sql("CHECKPOINT");
    let pgwake = case.start_synced();
    assert!(pgwake.log().contains(BY_SQL) && !pgwake.log().contains("resuming from"), "{}", pgwake.log());
    let messages = crate::support::topics::read(&format!("{}.message", case.name));
    assert_eq!(messages.iter().filter(|it| it.value()["message"]["prefix"] == "note").count(), 1500);
}
