//! Rows and transactions that are too large for one of anything.

use serde_json::{Value, json};

use super::start;
use crate::support::process::Outcome;
use crate::support::{Case, Pgwake, topics};

#[test]
fn with_tolerance_a_row_above_the_limit_leaves_a_pointer_a_count_and_a_mark() {
    let case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (1, repeat('x', 2 << 20)), (2, '')",
    )
    .with(&[("errors.tolerance", "all")]);
    let worker = start(&case);
    case.sql("INSERT INTO t VALUES (3, repeat('y', 1 << 20)), (4, repeat('z', 1000000))");
    case.sync(&worker.process);
    assert_eq!(case.operations("t"), "rc");
    let letters = topics::read(&format!("{}.dead-letters", case.name));
    let letters = letters.iter().map(|letter| serde_json::from_slice::<Value>(letter.value.as_ref().unwrap()).unwrap());
    assert_eq!(
        letters.map(|letter| json!([letter["table"], letter["op"], letter["key"]])).collect::<Vec<_>>(),
        [json!(["public.t", "r", { "id": "1" }]), json!(["public.t", "c", { "id": "3" }])]
    );
    assert_eq!(case.table_state("t")["diverged"], "row_too_large");
    assert_eq!(worker.metric("pgwake_dead_letters_total"), Some(2.0));
    assert!(!worker.process.log().contains("xxxx"));
}

/// The server decodes a transaction to its end before it sends any of it.
const SPILLED: &str =
    "SELECT coalesce(sum(spill_count), 0) FROM pg_stat_replication_slots WHERE slot_name = current_database()";

/// Waits for one transaction of `rows` rows, which must be published once, in bounded memory.
fn publish_transaction(case: &Case, rows: u64, write: impl FnOnce(&Pgwake)) -> Outcome {
    let pgwake = case.start();
    write(&pgwake);
    // This may outlast the patience of a single wait.
    let end = case.number("SELECT pg_current_wal_lsn() - '0/0'");
    let mut offset = None;
    while offset
        .as_ref()
        .is_none_or(|offset: &Value| offset["lsn"].as_i64() < Some(end) || offset.get("snapshot").is_some())
    {
        let before = (offset.clone(), case.number(SPILLED));
        pgwake.wait_until("progress", || {
            offset = case.offset();
            (&offset, case.number(SPILLED)) != (&before.0, before.1)
        });
    }
    case.sync(&pgwake);
    assert!(pgwake.peak_memory() <= 128, "{} MiB", pgwake.peak_memory());
    assert_eq!(topics::count_keys(&case.topic("t")), (rows, rows));
    println!("{} MiB at the most", pgwake.peak_memory());
    pgwake.stop()
}

#[test]
#[ignore = "slow"]
fn ten_million_rows_in_a_transaction_outlast_every_timeout_and_come_once() {
    let case = Case::new("CREATE TABLE t (id int PRIMARY KEY)")
        .with(&[("database.silence.timeout.ms", "10000"), ("producer.override.transaction.timeout.ms", "10000")]);
    let outcome = publish_transaction(&case, 10_000_000, |pgwake| {
        case.sync(pgwake);
        case.sql("INSERT INTO t SELECT generate_series(1, 10000000)");
    });
    assert!(!outcome.log.contains("resuming"), "{}", outcome.log);
}

#[test]
#[ignore = "slow"]
fn five_gigabytes_in_a_transaction_on_a_range_being_read_fit_in_bounded_memory() {
    let case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT i * 20 FROM generate_series(0, 999) i",
    )
    .with(&[
        ("scan.incremental.snapshot.enabled", "true"),
        ("snapshot.max.rows.per.second", "300"),
        ("database.silence.timeout.ms", "600000"),
    ]);
    let mut client = case.connect();
    let insert = "INSERT INTO t SELECT i * 2 + 1, repeat('x', 512 << 10) FROM generate_series(0, 9999) i";
    publish_transaction(&case, 11_000, |pgwake| {
        // The transaction must begin after the table's read has, or the read would wait for it.
        case.wait_mid_snapshot(pgwake, 10);
        pgwake.signal(rustix::process::Signal::STOP);
        client.batch_execute(&format!("BEGIN; {insert}; COMMIT")).unwrap();
        pgwake.signal(rustix::process::Signal::CONT);
    });
}
