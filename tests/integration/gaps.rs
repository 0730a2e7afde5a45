//! Histories with a gap, which must never be streamed over.

use serde_json::{Value, json};

use crate::support::api::Worker;
use crate::support::replay::Replay;
use crate::support::server::Server;
use crate::support::{Case, topics};

const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)";
const PUBLICATION: &str = "CREATE PUBLICATION dbz_publication FOR ALL TABLES";
const UNPUBLISHED: &str = "when the publication dbz_publication did not exist";

/// A start, `check` and `status` all name the cause and the way out.
#[track_caller]
fn assert_refused(case: &Case, cause: &str) {
    for command in ["check", "status", "run"] {
        case.spawn(command, &[]).finish().expect(1, &[cause, "pgwake reattach"]);
    }
}

#[track_caller]
fn assert_reattach_and_repair_mend(case: &Case) {
    assert!(case.spawn("reattach", &[]).finish().expect(0, &[]).stdout.contains("verify --repair"));
    let pgwake = case.start_synced();
    case.spawn("verify", &["--repair"]).finish().expect(0, &[]);
    case.assert_replays("t", Replay::Upserts);
    pgwake.stop();
}

/// Makes the log grow beyond the offset, with no change to a table.
fn pass_the_offset(case: &Case) {
    let lsn = &case.offset().unwrap()["lsn"];
    while case.sql(&format!("SELECT pg_current_wal_flush_lsn() - '0/0' > {lsn}")) == ["f"] {
        case.sql("SELECT pg_create_restore_point('filler'); SELECT pg_switch_wal()");
    }
}

/// A server that is back at a copy of its data folder, taken after a stop in this mode, before rows were published.
fn restored(server: Server, mode: &str) -> (Case, Server) {
    let case = Case::on(server.port, SETUP);
    case.start_synced().stop();
    server.stop(mode);
    server.copy_data();
    server.start();
    case.sql("INSERT INTO t SELECT generate_series(1000, 1999)");
    case.start_synced().stop();
    server.stop("fast");
    server.restore_data();
    server.start();
    (case, server)
}

#[test]
fn a_restored_server_is_refused_before_and_after_its_log_passes_the_offset() {
    let (case, _server) = restored(Server::start_with(""), "fast");
    case.sql("INSERT INTO t SELECT generate_series(10, 59)");
    assert_refused(&case, "this server's log ends at");
    pass_the_offset(&case);
    assert_refused(&case, "holds other transactions");
    assert_reattach_and_repair_mend(&case);
}

#[test]
fn a_restored_server_that_only_lacks_changes_is_refused_wherever_its_slot_stands() {
    // A crash takes the slot back before the last published transaction, and a clean stop of PostgreSQL 18 does not.
    for (server, mode) in [(Server::start_with(""), "immediate"), (Server::start_version(18, ""), "fast")] {
        let (case, _server) = restored(server, mode);
        pass_the_offset(&case);
        assert_refused(&case, "an older copy of the database is restored");
    }
}

#[test]
fn a_slot_that_went_back_in_a_crash_is_no_gap_even_with_no_room_for_a_copy_of_it() {
    let server = Server::start_with("max_replication_slots = 1\nmax_wal_senders = 1");
    let case = Case::on(server.port, SETUP);
    let pgwake = case.start_synced();
    case.sql("DELETE FROM t WHERE id = 1");
    case.sync(&pgwake);
    pgwake.stop();
    server.stop("immediate");
    server.start();
    let behind =
        format!("SELECT confirmed_flush_lsn - '0/0' < {} FROM pg_replication_slots", case.offset().unwrap()["lsn"]);
    assert_eq!(case.sql(&behind), ["t"]);
    case.sql("INSERT INTO t VALUES (3)");
    for command in ["check", "status"] {
        case.spawn(command, &[]).finish().expect(0, &[]);
    }
    assert_eq!(case.sql(&behind), ["t"]);
    case.start_synced().stop();
    assert_eq!((case.operations("t"), &case.table_state("t")["diverged"]), ("rrd-c".into(), &Value::Null));
}

#[test]
fn an_offset_may_be_set_past_changes_but_not_past_the_end_of_the_log() {
    let server = Server::start_with("");
    let case = Case::on(server.port, SETUP);
    let (worker, path) = (Worker::alone(&case, &[]), format!("/connectors/{}", case.name));
    let stop_and_skip = |sql: &str, beyond: i64| {
        case.sync(&worker.process);
        worker.send(204, &format!("PUT {path}/stop"));
        case.sql(sql);
        let mut offsets = worker.get(&format!("{path}/offsets"));
        offsets["offsets"][0]["offset"]["lsn"] = json!(case.number("SELECT pg_current_wal_lsn() - '0/0'") + beyond);
        worker.expect(200, &format!("PATCH {path}/offsets"), &offsets);
        worker.send(202, &format!("PUT {path}/resume"));
    };
    stop_and_skip("DELETE FROM t WHERE id = 1", 0);
    stop_and_skip("", 1 << 20);
    assert_eq!(case.operations("t"), "rr");
    assert!(worker.wait_for_state(&case.name, "FAILED")["trace"].as_str().unwrap().contains("set too far"));
    drop(worker);
    case.sql("INSERT INTO t VALUES (3)");
    pass_the_offset(&case);
    assert_refused(&case, "before the log had come that far");
    assert_reattach_and_repair_mend(&case);
}

fn publication_is_away_during_a_write(case: &Case) {
    let rename = |from, to| format!("ALTER PUBLICATION {from} RENAME TO {to}");
    let renames = (rename("dbz_publication", "away"), rename("away", "dbz_publication"));
    case.start_synced().stop();
    for (id, (leave, come_back)) in
        (1..).zip([renames, ("DROP PUBLICATION dbz_publication".into(), PUBLICATION.into())])
    {
        case.sql(&leave);
        case.sql(&format!("DELETE FROM t WHERE id = {id}"));
        case.sql(&come_back);
        assert_refused(case, UNPUBLISHED);
        assert_reattach_and_repair_mend(case);
    }
}

#[test]
fn a_publication_that_was_away_during_a_write_is_a_gap() {
    publication_is_away_during_a_write(&Case::new(SETUP));
}

#[test]
fn so_it_is_on_18_which_only_warns() {
    let server = Server::start_version(18, "client_min_messages = error");
    publication_is_away_during_a_write(&Case::on(server.port, SETUP));
}

#[test]
fn a_running_connector_stops_where_its_publication_was_away() {
    let server = Server::start_version(18, "");
    for case in [Case::new(SETUP), Case::on(server.port, SETUP)] {
        let pgwake = case.start_synced();
        case.sql(
            "ALTER PUBLICATION dbz_publication RENAME TO away; DELETE FROM t WHERE id = 1;
             ALTER PUBLICATION away RENAME TO dbz_publication",
        );
        case.sql("INSERT INTO t VALUES (3)");
        pgwake.finish().expect(1, &["PostgreSQL: ", UNPUBLISHED, "pgwake reattach"]);
        assert_eq!(case.operations("t"), "rr");
    }
}

#[test]
fn a_slot_that_is_older_than_its_publication_is_a_gap_only_if_it_holds_a_change() {
    let with_slot = |between: &str| {
        let case = Case::new(SETUP);
        case.sql(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", case.name));
        case.sql(between);
        case.sql(PUBLICATION);
        case
    };
    let harmless = with_slot("");
    harmless.start_synced().stop();
    assert_eq!(harmless.operations("t"), "rr");
    let case = with_slot("INSERT INTO t VALUES (3)");
    assert_refused(&case, "younger than the slot");
    assert_reattach_and_repair_mend(&case);
}

#[test]
fn a_servers_warning_reaches_the_log_on_one_line() {
    let warn = r"DO $$BEGIN RAISE WARNING E'mind\nthe gap'; END$$";
    let case = Case::new(SETUP).with(&[("heartbeat.interval.ms", "100"), ("heartbeat.action.query", warn)]);
    case.start().wait_for_log("PostgreSQL: mind the gap");
}

#[test]
fn topics_that_outlive_the_offset_and_the_slot_are_marked() {
    let keyless = "CREATE TABLE k (v int); ALTER TABLE k REPLICA IDENTITY FULL; INSERT INTO k VALUES (1)";
    let mut case = Case::new(&format!("{SETUP}; {keyless}; CREATE TABLE empty (id int PRIMARY KEY)"));
    case.start_synced().stop();
    case.drop_slot();
    case.sql("DELETE FROM t WHERE id = 1");
    case.set("offset.storage.topic", format!("other-offsets-{}", case.name));
    let pgwake = case.start_synced();
    let marks = ["t", "k", "empty"].map(|table| case.table_state(table)["diverged"].clone());
    assert_eq!(marks, [json!("topic_not_empty"), json!("topic_not_empty"), Value::Null]);
    case.spawn("verify", &["--repair"]).finish().expect(0, &[]);
    case.assert_replays("t", Replay::Upserts);
    case.assert_replays("k", Replay::Multiset);
    pgwake.stop();
}

#[test]
fn a_topic_that_holds_only_the_records_of_others_is_not_marked() {
    let first = Case::new(SETUP);
    first.start_synced().stop();
    let second = Case::new(&format!("{SETUP}; CREATE TABLE made (id int PRIMARY KEY)")).with(&[
        ("transforms", "shared"),
        ("transforms.shared.type", "org.apache.kafka.connect.transforms.RegexRouter"),
        ("transforms.shared.regex", ".*\\.t"),
        ("transforms.shared.replacement", &first.topic("t")),
    ]);
    topics::create(&second.topic("made"), 1, &[]);
    topics::produce(&second.topic("made"), "probe", "hello");
    let pgwake = second.start_synced();
    assert_eq!(first.operations("t"), "rrrr");
    assert!(!pgwake.stop().log.contains("diverged"));
}
