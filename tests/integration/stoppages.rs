//! Rows and configurations that could stop a connector.

mod names;
mod publication;

use serde_json::{Value, json};

use crate::check::check;
use crate::delivery::items;
use crate::support::api::{Worker, exchange};
use crate::support::server::free_port;
use crate::support::{Case, topics};

const JSON: [(&str, &str); 4] = [
    ("key.converter", "JsonConverter"),
    ("key.converter.schemas.enable", "false"),
    ("value.converter", "JsonConverter"),
    ("value.converter.schemas.enable", "false"),
];

fn json_values(topic: &str) -> Vec<Value> {
    topics::read(topic).iter().filter_map(|record| serde_json::from_slice(record.value.as_ref()?).ok()).collect()
}

fn dead_letters(case: &Case) -> Vec<Value> {
    json_values(&format!("{}.dead-letters", case.name))
}

fn letter_keys(case: &Case) -> Vec<Value> {
    dead_letters(case).iter().map(|letter| letter["key"]["id"].clone()).collect()
}

/// Nothing has been created on any server.
#[track_caller]
fn check_and_run_refuse(case: &Case, phrases: &[&str]) {
    check(case, 2, phrases, &[]);
    case.start().finish().expect(2, phrases);
    assert!(!case.has_slot());
    assert_eq!(case.number("SELECT count(*) FROM pg_publication"), 0);
    assert_eq!(topics::names(&case.name), [""; 0]);
}

#[test]
fn an_outbox_row_without_a_usable_route_stops_the_connector_or_leaves_a_dead_letter() {
    let mut case =
        Case::new("CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, payload text)")
            .with(&JSON)
            .with(&[("transforms", "o"), ("transforms.o.type", "io.debezium.transforms.outbox.EventRouter")]);
    let name = case.name.clone();
    case.set("transforms.o.route.topic.replacement", format!("{name}.${{routedByValue}}"));
    let pgwake = case.start_synced();
    let xid = case.sql(
        "INSERT INTO outbox VALUES (1, 'a.b', 'k', 'first'), (2, NULL, 'k', 'confidential'), (3, 'no spaces', 'k', ''),
             (4, 'a_b', 'k', ''), (5, repeat('x', 5000), 'k', ''), (6, 'a.b', 'k', 'last') RETURNING xmin",
    );
    let place = format!("(op c) in transaction {}", xid[0]);
    let log = pgwake.finish().expect(1, &["public.outbox", "aggregatetype", &place, "errors.tolerance=all"]).log;
    assert!(!log.contains("confidential"));

    let _pgwake = case.set("errors.tolerance", "all").start_synced();
    assert_eq!(json_values(&format!("{name}.a.b")), ["first", "last"]);
    assert_eq!(letter_keys(&case), ["2", "3", "4", "5"]);
    assert!(dead_letters(&case)[0]["error"].as_str().unwrap().contains("aggregatetype"));
    assert_eq!(case.table_state("outbox")["diverged"], Value::Null);
}

#[test]
fn a_row_that_cannot_be_converted_leaves_a_dead_letter_and_marks_its_table() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 2)); INSERT INTO t VALUES (1, 'NaN'), (2, 2)";
    let mut case = Case::new(setup).with(&[("event.converting.failure.handling.mode", "fail")]);
    case.start().finish().expect(1, &["column n", "a row that a snapshot read", "errors.tolerance=all"]);
    let pgwake = case.set("errors.tolerance", "all").start_synced();
    case.sql("INSERT INTO t VALUES (3, 'NaN'), (4, 4)");
    case.sync(&pgwake);
    assert_eq!((case.operations("t"), letter_keys(&case)), ("rc".into(), vec![json!("1"), json!("3")]));
    assert_eq!(case.table_state("t")["diverged"], "record_failed");
}

#[test]
fn a_schema_that_the_registry_rejects_leaves_dead_letters_and_other_tables_flow() {
    let case = Case::new(&format!("{} CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)", items(0)))
        .with(&[("errors.tolerance", "all")]);
    let pgwake = case.start_synced();
    topics::set_compatibility(&format!("{}-value", case.topic("t")), "BACKWARD");
    case.sql("ALTER TABLE t ADD n int; UPDATE t SET n = 1; ALTER TABLE t ALTER n SET NOT NULL");
    case.sql("INSERT INTO items VALUES (1, 'a')");
    case.sync(&pgwake);
    assert_eq!((case.operations("t"), case.operations("items")), ("r".into(), "c".into()));
    assert_eq!(letter_keys(&case), ["1"]);
}

#[test]
fn awkward_defaults_do_not_keep_rows_from_arriving() {
    let case = Case::new(
        r#"CREATE TABLE t (id text DEFAULT '{}' PRIMARY KEY, a numeric DEFAULT 'NaN', b numeric NOT NULL DEFAULT 'Infinity',
               c float8 DEFAULT 'NaN', d real DEFAULT '-Infinity', e float8 NOT NULL DEFAULT 'Infinity', f jsonb DEFAULT '{}',
               g json NOT NULL DEFAULT '{}', h jsonb DEFAULT jsonb_build_object(), i text DEFAULT E'a":"{}"\\\n😀',
               j date DEFAULT 'infinity', k timestamp DEFAULT '-infinity', l time DEFAULT '24:00', m varbit DEFAULT B'11111111',
               n int DEFAULT 1 + 1, o text[] DEFAULT '{}');
           INSERT INTO t (id, c) VALUES ('one', 1.5)"#,
    )
    .with(&[("decimal.handling.mode", "double")]);
    case.start_synced().stop();
    check(&case, 0, &[], &["schemas that are registered already, and keep their ids: 2"]);
    case.sql("INSERT INTO t (id, c) VALUES ('one more', NULL)");
    let _pgwake = case.start_synced();
    let records = case.records("t");
    let rows: Vec<_> = records.iter().map(|record| record.value()["after"].take()).collect();
    let seen: Vec<_> = rows.iter().map(|row| json!([row["c"], row["f"], row["n"]])).collect();
    assert_eq!(seen, [json!([1.5, "{}", 2]), json!([null, "{}", 2])]);
    let ids = [0, 1].map(|index| topics::schema_id(records[index].key.as_ref().unwrap()));
    assert_eq!(ids[0], ids[1]);
}

#[test]
fn a_default_that_is_an_expression_is_not_taken_for_a_number() {
    let case = Case::new(
        "CREATE TABLE t (id int PRIMARY KEY, a numeric(10, 2) NOT NULL DEFAULT 100 / 3.0, b numeric NOT NULL DEFAULT 2 * 3,
             c numeric(10, 2) NOT NULL DEFAULT -1.5); INSERT INTO t VALUES (1)",
    )
    .with(&[("decimal.handling.mode", "string")]);
    let pgwake = case.start_synced();
    case.sql("DELETE FROM t");
    case.sync(&pgwake);
    assert_eq!(case.records("t")[1].value()["before"], json!({ "id": 1, "a": "0.00", "b": "0", "c": "-1.50" }));
}

/// Takes exponential time on a run of `a` with no `b` after it.
const RUNAWAY: &str = r"(.*\.)?(a*)*(?=b)\2b";

#[test]
fn a_pattern_that_reaches_the_backtracking_limit_is_refused_wherever_it_stands() {
    let long = "a".repeat(40);
    let mut case = Case::new(&format!("CREATE TABLE {long} (id int PRIMARY KEY, {long} text)"));
    let (plain, per_table) = (case.config.clone(), format!("{RUNAWAY}:id"));
    let router = [("transforms", "r"), ("transforms.r.type", "org.apache.kafka.connect.transforms.RegexRouter")];
    let predicate = [
        ("transforms", "f"),
        ("transforms.f.type", "org.apache.kafka.connect.transforms.Filter"),
        ("transforms.f.predicate", "p"),
        ("predicates", "p"),
        ("predicates.p.type", "org.apache.kafka.connect.transforms.predicates.TopicNameMatches"),
    ];
    for (key, pattern, more) in [
        ("column.exclude.list", RUNAWAY, &[][..]),
        ("column.mask.with.3.chars", RUNAWAY, &[]),
        ("table.exclude.list", RUNAWAY, &[]),
        ("message.key.columns", &per_table, &[]),
        ("transforms.r.regex", RUNAWAY, &[router[0], router[1], ("transforms.r.replacement", "x")]),
        ("predicates.p.pattern", RUNAWAY, &predicate),
        ("topic.creation.g.include", RUNAWAY, &[("topic.creation.groups", "g")]),
    ] {
        case.config = plain.clone();
        case = case.with(more).with(&[(key, pattern)]);
        case.start().finish().expect(2, &[key, "backtracking limit"]);
    }
    check_and_run_refuse(&case, &["backtracking limit"]);
}

#[test]
fn a_column_on_which_a_pattern_fails_later_stops_even_a_tolerant_connector() {
    let case = Case::new(&items(1)).with(&[("column.exclude.list", RUNAWAY), ("errors.tolerance", "all")]);
    let pgwake = case.start_synced();
    case.sql(&format!("ALTER TABLE items ADD {} text; INSERT INTO items VALUES (2, '', 'secret')", "a".repeat(40)));
    pgwake.finish().expect(2, &["public.items", "column.exclude.list", "backtracking limit"]);
    assert_eq!(case.operations("items"), "r");
}

#[test]
fn routers_that_each_double_the_name_are_refused_before_it_grows() {
    let mut case = Case::new(&items(1));
    let aliases: Vec<_> = (0..40).map(|index| format!("r{index}")).collect();
    for alias in &aliases {
        case.set(&format!("transforms.{alias}.type"), "org.apache.kafka.connect.transforms.RegexRouter");
        case.set(&format!("transforms.{alias}.regex"), "(.*)").set(&format!("transforms.{alias}.replacement"), "$1$1");
    }
    case.set("transforms", aliases.join(","));
    check_and_run_refuse(&case, &["public.items: transforms.r7", "more than 4096 bytes"]);
}

#[test]
fn a_configuration_whose_login_is_refused_changes_nothing() {
    let case = Case::new(&items(1));
    let (worker, name) = (Worker::alone(&case, &[]), &case.name);
    case.sync(&worker.process);
    let path = format!("/connectors/{name}/config");
    let before = worker.get(&path);
    for (key, value) in [("database.password", "wrong-secret"), ("database.dbname", "missing")] {
        let mut config = case.over_rest();
        config[key] = json!(value);
        for (request, body) in [
            (format!("PUT {path}"), config.clone()),
            (format!("PATCH {path}"), json!({ key: value, "database.password": config["database.password"] })),
            ("POST /connectors".into(), json!({ "name": "other", "config": config })),
        ] {
            let reply = worker.expect(400, &request, &body).to_string();
            assert!(reply.contains(key) && !reply.contains("wrong-secret"), "{reply}");
        }
    }
    assert_eq!((worker.get(&path), worker.get("/connectors")), (before, json!([name])));
    case.sql("INSERT INTO items VALUES (2, 'b')");
    case.sync(&worker.process);
    assert_eq!(case.operations("items"), "rc");

    let mut down = case.over_rest();
    down["database.port"] = json!(free_port());
    worker.expect(200, &format!("PUT {path}"), &down);
}

#[test]
fn a_huge_patch_of_offsets_is_refused_in_little_memory() {
    let case = Case::new("");
    let worker = Worker::alone(&case, &[]);
    case.sync(&worker.process);
    worker.send(204, &format!("PUT /connectors/{}/stop", case.name));
    let before = worker.process.peak_memory();
    for (list, limit) in
        [("0,".repeat(15 << 20), "JSON values"), (format!("\"{}\",", "x".repeat(30 << 20)), "one string")]
    {
        let body = format!(r#"{{"offsets":[{list}0]}}"#);
        let head = format!("PATCH /connectors/{}/offsets HTTP/1.0\r\nContent-Length: {}", case.name, body.len());
        let (status, reply) = exchange(worker.connect(), &format!("{head}\r\n\r\n{body}")).unwrap();
        assert!(status == 413 && reply.contains(limit), "{reply}");
    }
    assert!(worker.process.peak_memory() < before + 20);
}
