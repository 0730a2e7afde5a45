//! The main job: rows and changes reach Kafka once, whatever happens to the process.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::replay::Replay;
use crate::support::server::{Server, free_port};
use crate::support::{Case, Pgwake, column, topics, wait_until};

pub const INCREMENTAL: &str = "scan.incremental.snapshot.enabled";
pub const CHUNK_KEY: &str = "scan.incremental.snapshot.chunk.key-column";
pub const CHUNK_SIZE: &str = "scan.incremental.snapshot.chunk.size";
pub const READ_ORDER: &str = "snapshot.read.order";
pub const RATE: &str = "snapshot.max.rows.per.second";

/// A collation that pgwake cannot compute: ICU's, or libc's on a server that was built without ICU.
pub const LINGUISTIC: &str = r#"DO $$ BEGIN CREATE COLLATION linguistic FROM "de-x-icu";
    EXCEPTION WHEN undefined_object THEN CREATE COLLATION linguistic (locale = 'C.UTF-8'); END $$;"#;

pub fn items(rows: u32) -> String {
    format!(
        "CREATE TABLE items (id int PRIMARY KEY, v text); INSERT INTO items SELECT i, 'v' || i FROM generate_series(1, {rows}) i;"
    )
}

const VISITS: &str = "CREATE TABLE visits (shop int, note text); ALTER TABLE visits REPLICA IDENTITY FULL;
                      INSERT INTO visits VALUES (1, 'a'), (1, 'a'), (2, 'b'), (NULL, 'c');";

#[test]
fn a_keyed_table_is_read_and_then_streamed() {
    for incremental in ["false", "true"] {
        let case = Case::new(&items(2)).with(&[(INCREMENTAL, incremental)]);
        let pgwake = case.start_synced();
        case.sql(
            "INSERT INTO items VALUES (3, 'c'); UPDATE items SET v = NULL WHERE id = 1; DELETE FROM items WHERE id = 2",
        );
        case.sync(&pgwake);
        let records = case.records("items");
        assert_eq!(case.operations("items"), "rrcud-");
        assert_eq!(records.iter().map(|record| record.key()["id"].clone()).collect::<Vec<_>>(), [1, 2, 3, 1, 2, 2]);
        let (read, update) = (records[0].value(), records[3].value());
        assert_eq!(read["source"]["snapshot"], if incremental == "true" { "incremental" } else { "first" });
        assert_eq!(update["after"], json!({ "id": 1, "v": null }));
        let source = &update["source"];
        assert_eq!(source["txId"], case.number("SELECT xmin FROM items WHERE id = 1"));
        assert!(source["sequence"].as_str().unwrap().ends_with(&format!(",\"{}\"]", source["lsn"])));
        assert_eq!(source["ts_ms"], source["ts_us"].as_i64().unwrap() / 1000);
        pgwake.stop();
    }
}

#[test]
fn a_keyless_table_is_keyed_by_its_chunk_key_and_never_compacted() {
    for (incremental, key) in [("false", "shop"), ("true", "public.visits:shop")] {
        let case = Case::new(VISITS).with(&[
            (INCREMENTAL, incremental),
            (CHUNK_KEY, key),
            ("topic.creation.default.cleanup.policy", "compact"),
        ]);
        let pgwake = case.start_synced();
        case.sql(
            "DELETE FROM visits WHERE ctid = (SELECT min(ctid) FROM visits); UPDATE visits SET shop = 3 WHERE shop = 2",
        );
        case.sql("UPDATE visits SET note = 'd' WHERE shop IS NULL");
        case.sync(&pgwake);
        assert_eq!(case.operations("visits"), "rrrrddcu");
        let keys: Vec<_> = case.records("visits").iter().map(|record| record.key()["shop"].clone()).collect();
        assert_eq!(json!(keys), json!([1, 1, 2, null, 1, 2, 3, null]));
        assert_eq!(topics::setting(&case.topic("visits"), "cleanup.policy"), "delete");
        case.assert_replays("visits", Replay::Multiset);
    }
}

#[test]
fn keys_land_on_javas_partitions_and_null_keys_on_one() {
    let settings = [
        ("key.converter", "org.apache.kafka.connect.json.JsonConverter"),
        ("key.converter.schemas.enable", "false"),
        ("topic.creation.default.partitions", "12"),
        ("topic.creation.groups", "logs"),
        ("topic.creation.logs.include", ".*\\.visits"),
        ("topic.creation.logs.retention.ms", "123456789"),
    ];
    let case = Case::new(&format!("{}{VISITS}", items(200))).with(&settings);
    let _pgwake = case.start_synced();
    let records = case.records("items");
    // Java's murmur2 of this key is -56768732.
    assert_eq!(records.iter().find(|record| record.key.as_deref() == Some(br#"{"id":1}"#)).unwrap().partition, 0);
    assert_eq!(records.last().unwrap().partition, 11);
    assert!(case.records("visits").iter().all(|record| record.key.is_none() && record.partition == 9));
    assert_eq!(topics::setting(&case.topic("visits"), "retention.ms"), "123456789");
    assert_ne!(topics::setting(&case.topic("items"), "retention.ms"), "123456789");
}

#[test]
fn the_offset_is_one_that_debezium_can_read_and_the_slot_never_passes_it() {
    let case = Case::new(&items(1)).with(&[("name", "shop")]).with(&[("group.id", &rand::random::<u64>().to_string())]);
    let pgwake = case.start_synced();
    let confirmed = || {
        case.number(&format!(
            "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = '{}'",
            case.name
        ))
    };
    for id in 2..20 {
        case.sql(&format!("INSERT INTO items VALUES ({id}, 'x')"));
        assert!(confirmed() <= case.offset().unwrap()["lsn"].as_i64().unwrap());
    }
    pgwake.stop();
    let (topic, offset) = (&case.config["offset.storage.topic"], case.offset().unwrap());
    assert_eq!(offset["lsn"], confirmed());
    assert_eq!(offset.as_object().unwrap().keys().collect::<Vec<_>>(), ["lsn", "txId", "ts_usec", "pgwake"]);
    assert_eq!(
        topics::read(topic)[0].key.as_deref(),
        Some(format!(r#"["shop",{{"server":"{}"}}]"#, case.name).as_bytes())
    );
    assert_eq!(topics::setting(topic, "cleanup.policy"), "compact");
}

#[test]
fn a_snapshot_resumes_where_it_was_killed_or_stopped() {
    for incremental in ["false", "true"] {
        let mut case = Case::new(&items(5000)).with(&[(INCREMENTAL, incremental), (CHUNK_SIZE, "100"), (RATE, "1000")]);
        let pgwake = case.start();
        case.wait_mid_snapshot(&pgwake, 500);
        pgwake.kill();
        assert_eq!(case.offset().unwrap()["snapshot"], "INITIAL");
        case.sql("UPDATE items SET v = 'new' WHERE id IN (1, 5000); UPDATE items SET id = 5003 - id WHERE id = 2; UPDATE items SET id = 0 WHERE id = 4999");
        let pgwake = case.start();
        case.wait_mid_snapshot(&pgwake, 1500);
        pgwake.stop();
        let _pgwake = case.set(RATE, 0).start_synced();
        case.assert_replays("items", Replay::ByKey);
        assert_eq!(case.operations("items").replace('r', ""), "ud-c");
        if incremental == "false" {
            let marks: Vec<_> =
                case.records("items").iter().map(|record| record.value()["source"]["snapshot"].clone()).collect();
            assert_eq!(
                marks.iter().filter(|mark| **mark == "first" || **mark == "last").collect::<Vec<_>>(),
                ["first", "last"]
            );
        }
    }
}

#[test]
fn a_kill_inside_one_copy_transaction_repeats_and_loses_no_row() {
    let case = Case::new(&items(0)).with(&[("provide.transaction.metadata", "true")]);
    case.start_synced().stop();
    let mut client = case.connect();
    let mut copy = client.copy_in("COPY items FROM STDIN").unwrap();
    (0..100_000).for_each(|id| std::io::Write::write_all(&mut copy, format!("{id}\tx\n").as_bytes()).unwrap());
    copy.finish().unwrap();
    // Registering the topic's schemas and filling several Kafka transactions takes far longer than a poll.
    let pgwake = case.start();
    pgwake.wait_until("a commit inside the transaction", || case.state()["within"]["count"].as_u64() > Some(0));
    pgwake.kill();
    let _pgwake = case.start_synced();
    let order = |record: &topics::Record| record.value()["transaction"]["total_order"].as_i64().unwrap();
    assert!(case.records("items").iter().map(order).eq(1..=100_000));
    let boundaries: Vec<_> = topics::read(&format!("{}.transaction", case.name))
        .iter()
        .map(|record| record.value()["event_count"].clone())
        .collect();
    assert_eq!(json!(boundaries), json!([null, 100_000]));
}

#[test]
fn restarts_between_interleaved_transactions_keep_each_change_once() {
    let case = Case::new(&items(0));
    let mut long = case.connect();
    let mut pgwake = case.start_synced();
    for round in 0..12 {
        column(&mut long, &format!("BEGIN; INSERT INTO items VALUES ({round} * 3, 'long')"));
        case.sql(&format!("INSERT INTO items VALUES ({round} * 3 + 1, 'short')"));
        if round % 3 == 0 {
            case.sync(&pgwake);
        }
        if round % 2 == 0 {
            pgwake.kill()
        } else {
            drop(pgwake.stop())
        }
        column(&mut long, &format!("INSERT INTO items VALUES ({round} * 3 + 2, 'long'); COMMIT"));
        pgwake = case.start();
        pgwake.wait_for_log("streaming from");
    }
    case.sync(&pgwake);
    assert_eq!(case.operations("items"), "c".repeat(36));
    case.assert_replays("items", Replay::ByKey);
}

#[test]
fn without_transactions_nothing_is_lost() {
    let mut case = Case::new(&items(3000)).with(&[
        ("exactly.once.source.support", "disabled"),
        (CHUNK_SIZE, "100"),
        (RATE, "1000"),
    ]);
    let pgwake = case.start();
    case.wait_mid_snapshot(&pgwake, 300);
    pgwake.kill();
    case.sql("DELETE FROM items WHERE id % 7 = 0");
    let _pgwake = case.set(RATE, 0).start_synced();
    let (columns, rows) = case.rows("items", "true");
    let published = crate::support::replay::replay(&case.records("items"), Replay::Upserts, &columns);
    assert_eq!(published, rows);
}

#[test]
fn the_first_records_of_new_topics_are_not_lost() {
    let table = |i| format!("CREATE TABLE t{i} (id int PRIMARY KEY); INSERT INTO t{i} SELECT generate_series(1, 60);");
    let case = Case::new(&(0..15).map(table).collect::<String>()).with(&[
        ("exactly.once.source.support", "disabled"),
        ("topic.creation.default.partitions", "6"),
        // Tiny batches put several in flight before the first is answered.
        ("producer.override.batch.size", "1"),
        ("producer.override.linger.ms", "0"),
    ]);
    let _pgwake = case.start_synced();
    (0..15).for_each(|i| case.assert_replays(&format!("t{i}"), Replay::Upserts));
}

#[test]
fn no_data_only_streams_and_initial_only_only_reads() {
    let case = Case::new(&items(3)).with(&[("snapshot.mode", "no_data")]);
    let pgwake = case.start_synced();
    case.sql("INSERT INTO items VALUES (9, 'x')");
    case.sync(&pgwake);
    assert_eq!(case.operations("items"), "c");

    for incremental in ["false", "true"] {
        let case = Case::new(&items(3)).with(&[("snapshot.mode", "initial_only"), (INCREMENTAL, incremental)]);
        case.start().finish().expect(0, &[]);
        assert!(!case.has_slot(), "a slot that nobody reads would hold WAL for ever");
        case.start().finish().expect(0, &["the snapshot is complete"]);
        assert_eq!(case.operations("items"), "rrr");
    }
}

#[test]
fn filters_choose_tables_and_a_filtered_publication_holds_only_those() {
    let setup = "CREATE SCHEMA other; CREATE TABLE other.a (id int PRIMARY KEY); CREATE TABLE a (id int PRIMARY KEY);
                 CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); INSERT INTO other.a VALUES (1)";
    for mode in ["all_tables", "filtered"] {
        let case = Case::new(setup).with(&[
            ("schema.include.list", "public"),
            ("table.exclude.list", "PUBLIC\\.b"),
            ("publication.autocreate.mode", mode),
        ]);
        let pgwake = case.start_synced();
        case.sql("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2); INSERT INTO other.a VALUES (2)");
        case.sync(&pgwake);
        assert_eq!(topics::names(&format!("{}.", case.name)), [format!("{}.message", case.name), case.topic("a")]);
        assert_eq!(case.operations("a"), "rc");
        assert_eq!(case.number("SELECT count(*) FROM pg_publication_tables"), if mode == "filtered" { 1 } else { 3 });
    }
}

#[test]
fn an_existing_slot_and_publication_are_reused() {
    let case = Case::new(&format!("{}CREATE PUBLICATION mine FOR TABLE items", items(3)))
        .with(&[("publication.name", "mine")]);
    case.sql(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", case.name));
    case.sql("UPDATE items SET id = 4 WHERE id = 1");
    let _pgwake = case.start_synced();
    case.assert_replays("items", Replay::ByKey);
    assert_eq!(case.sql("SELECT pubname FROM pg_publication"), ["mine"]);
}

#[test]
fn stdout_needs_only_postgres_and_leaves_nothing_behind() {
    let mut case = Case::new(&items(1));
    case.config.retain(|key, _| !["bootstrap.servers", "schema.registry.url"].contains(&key.as_str()));
    let pgwake = case.spawn("run", &["--stdout"]);
    pgwake.wait_for_log("streaming from");
    case.sql("DELETE FROM items");
    pgwake.wait_until("three lines", || pgwake.stdout().lines().count() == 3);
    let lines: Vec<Value> = pgwake.stop().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        json!([lines[0]["value"]["after"], lines[1]["value"]["op"], lines[2]["value"], lines[2]["key"]]),
        json!([{ "id": 1, "v": "v1" }, "d", null, { "id": 1 }])
    );
    assert_eq!(case.number("SELECT count(*) FROM pg_publication"), 0);
    wait_until("the slot to go", || {
        case.number("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == 0
    });
}

#[test]
fn a_worker_file_lies_beneath_the_connectors_and_set_above_both() {
    let mut case = Case::new(&items(1));
    let worker = case.folder.path().join("worker.properties");
    let servers = case.config.remove("bootstrap.servers").unwrap();
    std::fs::write(
        &worker,
        format!("# worker\nbootstrap.servers = {servers}\ntopic.prefix=overridden\ntombstones.on.delete=true\n"),
    )
    .unwrap();
    let register = case.folder.path().join("register.json");
    std::fs::write(&register, json!({ "name": case.name, "config": case.config }).to_string()).unwrap();
    let pgwake = Pgwake::spawn(&[
        "run",
        register.to_str().unwrap(),
        "--worker",
        worker.to_str().unwrap(),
        "--set",
        "tombstones.on.delete=false",
    ]);
    case.sync(&pgwake);
    case.sql("DELETE FROM items");
    case.sync(&pgwake);
    assert_eq!(case.operations("items"), "rd");
}

#[test]
fn a_restart_of_postgres_is_survived_and_never_held_up() {
    let server = Server::start_with("");
    let case = Case::on(server.port, &items(1));
    let pgwake = case.start_synced();
    for (mode, value) in [("fast", "a"), ("immediate", "b")] {
        server.stop(mode);
        server.start();
        case.sql(&format!("UPDATE items SET v = '{value}'"));
        case.sync(&pgwake);
    }
    assert_eq!(case.operations("items"), "ruu");
}

#[test]
fn idle_tables_hold_no_wal() {
    let case = Case::new(&format!("{}CREATE TABLE busy (id int PRIMARY KEY)", items(1)))
        .with(&[("table.include.list", "public.items"), ("publication.autocreate.mode", "filtered")]);
    let pgwake = case.start_synced();
    case.sql("INSERT INTO busy SELECT generate_series(1, 50000)");
    let written = &case.sql("SELECT pg_current_wal_lsn()")[0];
    let confirmed = format!(
        "SELECT count(*) FROM pg_replication_slots WHERE slot_name = '{}' AND confirmed_flush_lsn >= '{written}'",
        case.name
    );
    pgwake.wait_until("the slot to pass the other table's changes", || case.number(&confirmed) == 1);
}

#[test]
fn an_instance_that_wakes_up_after_a_rival_is_fenced() {
    let case = Case::new(&items(1));
    let sleeper = case.start_synced();
    sleeper.signal(Signal::STOP);
    case.sql("INSERT INTO items VALUES (2, 'x')");
    let rival = case.start();
    rival.wait_for_log("is in use");
    sleeper.signal(Signal::CONT);
    sleeper.finish().expect(1, &["has taken over"]);
    case.sync(&rival);
    assert_eq!(case.operations("items"), "rc");
}

#[test]
fn a_start_that_fails_for_want_of_a_registry_loses_nothing() {
    let mut case = Case::new(&items(1));
    case.start_synced().stop();
    case.sql("INSERT INTO items VALUES (2, 'x')");
    let url = case.config["schema.registry.url"].clone();
    case.set("schema.registry.url", format!("http://127.0.0.1:{}", free_port()))
        .start()
        .finish()
        .expect(1, &["cannot reach the schema registry"]);
    let _pgwake = case.set("schema.registry.url", url).start_synced();
    assert_eq!(case.operations("items"), "rc");
}

const AUTOSET: (&str, &str) = ("replica.identity.autoset.values", "public.t:FULL");
const IDENTITY: &str = "SELECT relreplident FROM pg_class WHERE oid = 't'::regclass";

#[test]
fn a_run_to_stdout_alters_no_table_and_writes_no_row() {
    let case = Case::new("CREATE TABLE t (id serial PRIMARY KEY)").with(&[
        AUTOSET,
        ("heartbeat.interval.ms", "50"),
        ("heartbeat.action.query", "INSERT INTO t DEFAULT VALUES"),
    ]);
    let pgwake = case.spawn("run", &["--stdout"]);
    pgwake.wait_until("heartbeats", || pgwake.stdout().matches("__debezium-heartbeat").count() > 5);
    pgwake.stop().expect(0, &["--stdout alters no table", "--stdout writes nothing"]);
    assert_eq!(case.sql(IDENTITY), ["d"]);
    assert_eq!(case.number("SELECT (SELECT count(*) FROM t) + (SELECT count(*) FROM pg_publication)"), 0);
}

#[test]
fn a_refused_start_alters_no_table() {
    let mut case = Case::new("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE keyless (v int)").with(&[AUTOSET]);
    case.start().finish().expect(2, &["keyless"]);
    assert_eq!(case.sql(IDENTITY), ["d"]);
    assert_eq!(case.number("SELECT count(*) FROM pg_publication"), 0);

    case.set(AUTOSET.0, "public.keyless:FULL").start_synced().stop();
    case.drop_slot();
    case.set(AUTOSET.0, AUTOSET.1).start().finish().expect(1, &["changes would be missed"]);
    assert_eq!(case.sql(IDENTITY), ["d"]);
}
