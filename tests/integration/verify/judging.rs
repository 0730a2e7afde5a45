use super::*;
use crate::support::server::Server;
use crate::support::writers::Writers;
use crate::support::{column, topics};

/// Settings under which a table's topic is another, which the test fills.
const COPY: [(&str, &str); 4] = [
    ("transforms", "copy"),
    ("transforms.copy.type", "org.apache.kafka.connect.transforms.RegexRouter"),
    ("transforms.copy.regex", "(.*)"),
    ("transforms.copy.replacement", "$1.copy"),
];

#[test]
fn filters_masks_toast_truncates_and_new_columns_raise_no_alarm() {
    let case = Case::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(8, 2), secret text, card text, hidden text, gone int, body text, tags text[]);
         INSERT INTO t SELECT i, i, 'secret', 'card', 'h', i, {LARGE}, '{{a,NULL}}' FROM generate_series(1, 20) i;
         CREATE TABLE log (n int, at timestamptz); ALTER TABLE log REPLICA IDENTITY FULL;
         INSERT INTO log SELECT i % 3, '2020-01-01' FROM generate_series(1, 9) i;
         CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE parts_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE parts_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO parts SELECT generate_series(1, 10)"
    ));
    let case = case.with(&PARTITIONS).with(&[
        ("column.mask.with.4.chars", "public.t.secret"),
        ("column.mask.hash.SHA-256.with.salt.x", "public.t.card"),
        ("column.exclude.list", "public.t.hidden"),
        ("skipped.operations", "none"),
        ("transforms", "route"),
        ("transforms.route.type", "org.apache.kafka.connect.transforms.RegexRouter"),
        ("transforms.route.regex", "(.*parts)_.*"),
        ("transforms.route.replacement", "$1"),
    ]);
    let pgwake = case.start_synced();
    case.sql("UPDATE t SET n = 0, secret = NULL WHERE id = 1; UPDATE t SET secret = 'again' WHERE id = 1; UPDATE t SET id = 99 WHERE id = 2");
    case.sql(
        "ALTER TABLE t DROP gone, ADD added text; UPDATE t SET added = 'x' WHERE id < 10; DELETE FROM t WHERE id > 14",
    );
    case.sql("TRUNCATE log; INSERT INTO log VALUES (1, now()), (1, now()); ALTER TABLE log ADD added int; DELETE FROM log WHERE ctid = '(0,1)'");
    case.sql("UPDATE parts SET id = id + 100 WHERE id < 6");
    let mut open = case.connect();
    column(&mut open, "BEGIN; DELETE FROM t WHERE id = 11; INSERT INTO log VALUES (5)");
    let found = verify(&case, &[], 0);
    assert_eq!(
        (&found["t"]["rows"], &found["log"]["rows"], found.as_object().unwrap().len()),
        (&json!(13), &json!(1), 4)
    );
    column(&mut open, "ROLLBACK");

    case.sql("ALTER TABLE t ADD filled int DEFAULT 5");
    let text = case.spawn("verify", &["t"]).finish().expect(1, &["1 differ", "--repair"]).stdout;
    assert!(
        text.contains("public.t: 0 missing, 0 extra, 13 different")
            && text.contains("filled is 5 in the table and null"),
        "{text}"
    );
    let repaired = verify(&case, &["t", "--repair"], 0);
    assert_eq!(repaired["t"]["diverged"], Value::Null);

    pgwake.stop();
    case.sql("CREATE TEMP TABLE other AS SELECT 1; UPDATE log SET n = 2");
    let found = verify(&case, &["t", "log"], 1);
    assert_eq!(found["t"]["verdict"], "equal");
    assert_unknown(&found["log"], "start the connector");
    case.spawn("verify", &["nothing"]).finish().expect(2, &["nothing is not a captured table"]);
}

#[test]
fn a_topic_as_debezium_leaves_it_is_judged_by_the_slot_and_the_log() {
    let case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT 7, note text); INSERT INTO t SELECT i, i, 'old' FROM generate_series(1, 9) i",
    );
    let mut case = case
        .with(&PARTITIONS)
        .with(&[("value.converter.ignore.default.for.nullables", "false"), ("skipped.operations", "none")]);
    let (pgwake, slot) = (case.start_synced(), format!("{}_behind", case.name));
    case.sql(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    case.sql("TRUNCATE t; INSERT INTO t SELECT i, NULL, 'note' || i FROM generate_series(5, 14) i");
    case.sql("UPDATE t SET n = 1, note = 'last' WHERE id = 5");
    case.sync(&pgwake);
    pgwake.stop();

    // No offset, a slot that lags behind the topic, defaults for NULL, and one `t` for all partitions.
    let (topic, mut records) = (case.topic("t") + ".copy", case.records("t"));
    records.retain(|record| record.operation() != 't' || record.partition == 1);
    case.config.remove("value.converter.ignore.default.for.nullables");
    case.set("slot.name", &slot).set("offset.storage.topic", format!("{slot}-offsets"));
    let case = case.with(&COPY);
    let last = records.remove(records.iter().position(|record| record.operation() == 'u').unwrap());
    topics::create(&topic, 3, &[]);
    append(&topic, &records);
    let waiting = case.spawn("verify", &[]);
    wait_until("the comparison", || {
        case.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query = 'ROLLBACK TO unlocked'") > 0
    });
    append(&topic, &[last]);
    assert_eq!(waiting.finish().expect(0, &[]).stdout, "public.t: equal, 10 rows\n");

    append(&topic, &[altered(holding(&records, "note14").remove(0), "note14", "fake14")]);
    assert_eq!(counts(&verify(&case, &[], 1)["t"]), [0, 0, 1]);
    assert_eq!(case.number("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"), 2);
}

#[test]
fn compaction_is_understood_and_what_it_or_retention_hides_does_not_pass() {
    let case = Case::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t SELECT i, 0, {LARGE} FROM generate_series(1, 4) i;
         CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL; INSERT INTO log VALUES (1), (2)"
    ));
    let pgwake = case.start_synced();
    case.sql(
        "UPDATE t SET n = 1, body = 'short' WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET n = 1 WHERE id = 3",
    );
    case.sync(&pgwake);
    let records = case.records("t");
    expire(&case.topic("t"), 4);
    expire(&case.topic("log"), 1);
    let found = verify(&case, &["--repair"], 1);
    assert_eq!(
        (&found["t"]["before_repair"], &found["t"]["verdict"]),
        (&json!({ "missing": 1, "extra": 0, "different": 0, "unjudged": 1 }), &json!("equal"))
    );
    assert_unknown(&found["log"], "expired");
    assert_eq!(case.operations("log"), "r");

    let (topic, case) = (case.topic("t") + ".copy", case.with(&COPY));
    let is_last = |&(at, record): &(usize, &Record)| records[at + 1..].iter().all(|later| later.key != record.key);
    topics::create(&topic, 1, &[("cleanup.policy", "compact")]);
    append(&topic, &Vec::from_iter(records.iter().enumerate().filter(is_last).map(|(_, record)| record.clone())));
    let found = &verify(&case, &["t"], 1)["t"];
    assert_unknown(found, "placeholders");
    assert_eq!(
        (counts(found), &found["unjudged"], &found["examples"][0]["key"]),
        ([0; 3], &json!(1), &json!({ "id": 3 }))
    );
}

#[test]
fn an_unfinished_snapshot_and_lossy_settings_cannot_be_judged() {
    let case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT i, 1 FROM generate_series(1, 5000) i",
    );
    let pgwake = case.spawn("run", &["--set", "snapshot.max.rows.per.second=20"]);
    case.wait_mid_snapshot(&pgwake, 1);
    let unwrap = "--set=transforms=u --set=transforms.u.type=io.debezium.transforms.ExtractNewRecordState";
    for (settings, phrase) in [
        ("--repair", "snapshot has not finished"),
        ("--set=skipped.operations=d", "skipped.operations"),
        ("--set=value.converter=org.apache.kafka.connect.storage.StringConverter", "StringConverter"),
        (&format!("{unwrap} --set=transforms.u.delete.tombstone.handling.mode=drop"), "drops some kinds"),
        (&format!("{unwrap} --set=transforms.u.route.by.field=n"), "by their values"),
    ] {
        assert_unknown(&verify(&case, &Vec::from_iter(settings.split(' ')), 1)["t"], phrase);
    }
}

#[test]
fn a_commit_that_is_published_but_not_yet_visible_raises_no_alarm() {
    let server = Server::start_with("synchronous_standby_names = 'absent'\nsynchronous_commit = local");
    let case = Case::on(
        server.port,
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL",
    );
    let pgwake = case.start_synced();
    let mut writer = case.connect();
    let stuck = std::thread::spawn(move || {
        writer.batch_execute("SET synchronous_commit = on; INSERT INTO t VALUES (1); INSERT INTO log VALUES (1)")
    });
    pgwake.wait_until("the records", || case.operations("log") == "c");
    assert_eq!(verify(&case, &[], 0)["log"]["rows"], 0);
    case.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    stuck.join().unwrap().unwrap();
}

#[test]
fn a_table_that_is_not_captured_or_is_still_marked_does_not_pass() {
    let case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE swapped (id int PRIMARY KEY); INSERT INTO t VALUES (1);
         CREATE PUBLICATION dbz_publication FOR TABLE t, swapped",
    );
    let case =
        case.with(&[("publication.autocreate.mode", "disabled"), ("table.include.list", "public.t,public.swapped")]);
    let pgwake = case.start_synced();
    case.sql("DROP TABLE swapped; CREATE TABLE swapped (id int PRIMARY KEY)");
    for arguments in [&[][..], &["swapped"]] {
        let found = &verify(&case, arguments, 1)["swapped"];
        assert_unknown(found, "it is not captured");
        assert!(found["remedy"].as_str().unwrap().contains("ADD TABLE public.swapped"), "{found}");
    }

    case.sql("TRUNCATE t; INSERT INTO t VALUES (1)");
    pgwake.wait_until("the mark", || !case.table_state("t")["diverged"].is_null());
    let found = &verify(&case, &["t"], 1)["t"];
    assert_eq!((&found["verdict"], &found["condition"]), (&json!("equal"), &json!("diverged")));
    assert_eq!(verify(&case, &["t", "--repair"], 0)["t"]["condition"], "streaming");
}

#[test]
fn tables_that_share_a_topic_are_judged_from_one_reading_while_they_change() {
    let table = |name| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, v int); INSERT INTO {name} SELECT i, 0 FROM generate_series(0, 99) i;"
        )
    };
    let case = Case::new(&["a", "b", "c"].map(table).concat()).with(&super::PARTITIONS).with(&[
        ("divergence.handling.mode", "warn"),
        ("transforms", "route"),
        ("transforms.route.type", "io.debezium.transforms.ByLogicalTableRouter"),
        ("transforms.route.topic.regex", r"(.*\.public)\..*"),
        ("transforms.route.topic.replacement", "$1.all"),
    ]);
    let pgwake = case.start_synced();
    let writes =
        ["UPDATE a SET id = $b WHERE id = $a", "UPDATE c SET v = $b WHERE id = $a", "DELETE FROM c WHERE id = $a + 90"];
    let writers = Writers::start(&case, 6, 120, &writes);
    writers.wait_for_commits(100);
    verify(&case, &[], 0);
    let of_b = |record: &Record| record.value.is_some() && record.value()["source"]["table"] == "b";
    let old = case.records("all").into_iter().find(of_b).unwrap();
    case.sql("UPDATE b SET v = 1");
    case.sync(&pgwake);
    append(&case.topic("all"), &[old]);
    let found = verify(&case, &[], 1);
    assert_eq!(["a", "b", "c"].map(|table| counts(&found[table])), [[0, 0, 0], [0, 0, 1], [0, 0, 0]]);
}
