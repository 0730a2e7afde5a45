//! What the work costs in round trips, catalog blocks and bytes. Its times are the benchmark's.

use crate::delivery::{CHUNK_SIZE, INCREMENTAL, items};
use crate::support::proxy::Proxy;
use crate::support::replay::Replay;
use crate::support::{Case, Pgwake, topics, wait_for};

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";

fn for_each(count: u64, statement: &str) -> String {
    format!("DO $$ BEGIN FOR n IN 1..{count} LOOP EXECUTE format('{statement}', n); END LOOP; END $$;")
}

/// Tables of 20 rows, with one topic for all.
fn tenants(count: u64) -> Case {
    let table =
        "CREATE TABLE t%s (id int PRIMARY KEY, v text); INSERT INTO t%1$s SELECT i, i FROM generate_series(1, 20) i";
    let names: Vec<_> = (1..=count).map(|n| format!("public.t{n}")).collect();
    Case::new(&for_each(count, table)).with(&[
        ("table.include.list", &names.join(",")),
        ("key.converter", JSON),
        ("value.converter", JSON),
        ("transforms", "route"),
        ("transforms.route.type", "io.debezium.transforms.ByLogicalTableRouter"),
        ("transforms.route.topic.regex", r"(.*\.public)\..*"),
        ("transforms.route.topic.replacement", "$1.all"),
    ])
}

/// With a little delay, requests that are sent together pass together.
fn distant(case: &mut Case) -> Proxy {
    let proxy = Proxy::postgres(case);
    proxy.delay(2);
    proxy
}

/// The blocks that the database's sessions have read, once they have ended and so have said.
fn blocks_read(case: &Case, pgwake: Pgwake) -> i64 {
    pgwake.stop();
    let mut admin = crate::support::connect(case.port, "postgres").unwrap();
    let sql = format!(
        "SELECT blks_hit + blks_read FROM pg_stat_database WHERE datname = '{}' AND numbackends = 1",
        case.name
    );
    wait_for("the sessions to end", || crate::support::column(&mut admin, &sql).pop()).parse().unwrap()
}

#[test]
fn chunks_share_their_round_trips() {
    for incremental in [false, true] {
        let mut case = Case::new(&format!("{} ANALYZE", items(20_000))).with(&[(CHUNK_SIZE, "20")]);
        case.set(INCREMENTAL, incremental);
        let proxy = distant(&mut case);
        let _pgwake = case.start_synced();
        let round_trips = proxy.take_round_trips();
        assert!(round_trips < 1000, "{round_trips} for 1000 chunks");
        case.assert_replays("items", Replay::ByKey);
    }
}

#[test]
fn small_tables_and_their_descriptions_share_their_round_trips() {
    for incremental in [false, true] {
        let mut case = tenants(300);
        case.set(INCREMENTAL, incremental);
        let proxy = distant(&mut case);
        let pgwake = case.start_synced();
        let snapshot = proxy.take_round_trips();
        case.sql(&for_each(300, "UPDATE t%s SET v = 0 WHERE id = 1"));
        case.sync(&pgwake);
        let stream = proxy.take_round_trips();
        assert!(snapshot < 600 && stream < 150, "{snapshot} and {stream} for 300 tables");
        assert_eq!(case.records("all").len(), 300 * 21);
    }
}

#[test]
fn values_that_updates_leave_out_are_read_together() {
    let mut case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int, embedding real[]); ALTER TABLE t ALTER embedding SET STORAGE EXTERNAL;
         INSERT INTO t SELECT i, 0, array_fill(i, ARRAY[600]) FROM generate_series(1, 500) i",
    );
    let proxy = distant(&mut case);
    let pgwake = case.start_synced();
    proxy.take_round_trips();
    case.sql("UPDATE t SET n = 1");
    case.sync(&pgwake);
    let round_trips = proxy.take_round_trips();
    assert!(round_trips < 150, "{round_trips} for 500 rows");
    case.assert_replays("t", Replay::ByKey);
}

#[test]
fn ten_times_the_tenants_cost_ten_times_the_blocks_and_bytes() {
    let costs = |count| {
        let case = tenants(count);
        let pgwake = case.start_synced();
        case.sql(&for_each(count, "DELETE FROM t%s WHERE id = 1"));
        case.sync(&pgwake);
        let offsets = topics::read(&case.config["offset.storage.topic"]);
        let offset_bytes = offsets.iter().flat_map(|record| &record.value).map(Vec::len).sum::<usize>();
        [blocks_read(&case, pgwake), offset_bytes as i64]
    };
    let (few, many) = (costs(20), costs(200));
    assert!(few.iter().zip(many).all(|(few, many)| many <= few * 12), "{few:?} and {many:?}");
}

#[test]
fn verify_reads_a_shared_topic_once() {
    let mut case = tenants(12);
    case.sql(&for_each(12, "INSERT INTO t%s SELECT i, md5(random()::text) FROM generate_series(21, 1000) i"));
    let _pgwake = case.start_synced();
    let proxy = Proxy::kafka(&mut case);
    let [one, all] = [&["t1"][..], &[]].map(|tables| {
        case.spawn("verify", tables).finish().expect(0, &[]);
        proxy.take_bytes_received()
    });
    assert!(all < 2 * one, "{one} and {all}");
}

#[test]
fn the_first_changes_to_partitions_cost_no_more_each_when_they_are_many() {
    let blocks = |count| {
        let partitions = for_each(count, "CREATE TABLE p%s PARTITION OF t FOR VALUES IN (%1$s)");
        let case = Case::new(&format!("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); {partitions}"))
            .with(&[("publish.via.partition.root", "true"), ("table.include.list", "public.t")]);
        let pgwake = case.start_synced();
        case.sql(&format!("INSERT INTO t SELECT generate_series(1, {count})"));
        case.sync(&pgwake);
        case.assert_replays("t", Replay::ByKey);
        blocks_read(&case, pgwake)
    };
    let (few, many) = (blocks(30), blocks(300));
    assert!(many <= few * 12, "{few} and {many}");
}
