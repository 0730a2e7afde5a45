//! Seeded random values of every type, by snapshot and by stream. PostgreSQL makes the values, and
//! says what each must decode to.

use num_bigint::BigInt;
use serde_json::{Value, json};

use crate::support::Case;

const ROWS: usize = 120;

const SETUP: &str = r#"
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;
    CREATE TYPE mood AS ENUM ('so, so', 'très "bien"', 'NULL'); CREATE DOMAIN amount AS numeric(9, 3); CREATE TYPE pair AS (a int, b text);
    CREATE FUNCTION r(n float8) RETURNS int8 LANGUAGE sql AS 'SELECT floor(random() * n)';
    CREATE FUNCTION signed(n float8) RETURNS int8 LANGUAGE sql AS 'SELECT (r(2) * 2 - 1) * r(n ^ random())';
    CREATE FUNCTION word() RETURNS text LANGUAGE sql AS $$
        SELECT coalesce(string_agg((ARRAY['a', 'Z', ' ', ',', '"', '\', '\N', 'NULL', '{', '}', '''', '=>', 'é', '日', '😀', E'\n', E'\t', E'\r', E'\x01'])[1 + r(19)], ''), '')
        FROM generate_series(1, r(7)) $$;
    CREATE FUNCTION digits(n int) RETURNS text LANGUAGE sql AS $$ SELECT string_agg(r(10)::text, '') FROM generate_series(0, r(n)) $$;
    CREATE FUNCTION number(whole int, fraction int) RETURNS numeric LANGUAGE sql AS $$ SELECT (r(2) * 2 - 1) * (digits(whole) || '.' || digits(fraction))::numeric $$;
    CREATE FUNCTION moment(days int) RETURNS timestamp LANGUAGE sql AS $$ SELECT timestamp '1970-01-01' + signed(days) * interval '1 day' + r(864e8) * interval '1 us' $$;
    CREATE FUNCTION micros(t anyelement) RETURNS numeric LANGUAGE sql AS 'SELECT round(extract(epoch FROM t) * 1e6)';
    -- Java numbers 1 BC as year 0, and drops the fraction's trailing zeros.
    CREATE FUNCTION iso_date(t timestamp) RETURNS text LANGUAGE sql AS $$
        SELECT CASE WHEN y < -1 THEN '-' || to_char(-y - 1, 'FM0000') WHEN y = -1 THEN '0000' WHEN y > 9999 THEN '+' || y ELSE to_char(y, 'FM0000') END || to_char(t, '-MM-DD')
        FROM extract(year FROM t) y $$;
    CREATE FUNCTION iso_time(t time) RETURNS text LANGUAGE sql AS $$ SELECT t || 'Z' $$;
    SELECT setseed(0.25);"#;

/// A type, an expression for a random value, some extremes, and the JSON that `$` must decode to.
type Column = (&'static str, &'static str, &'static [&'static str], String);

fn columns(mode: &dyn Fn(&str) -> &'static str) -> Vec<Column> {
    let text = || "format('%s', $)".to_string();
    let itself = || "$".to_string();
    let decimal = |scale: &str| match mode("decimal") {
        "precise" => format!("'#' || round($::numeric * 10::numeric ^ {scale})"),
        "double" => "$::numeric::float8".into(),
        _ => "$::numeric::text".into(),
    };
    let variable = if mode("decimal") == "precise" {
        "json_build_object('scale', min_scale($), 'value', '#' || replace(trim_scale($)::text, '.', '')::numeric)"
            .into()
    } else {
        decimal("")
    };
    let binary = |bytes: &str| match mode("binary") {
        "bytes" => format!("json_build_object('hex', encode({bytes}, 'hex'))"),
        "hex" => format!("encode({bytes}, 'hex')"),
        "base64" => format!("translate(encode({bytes}, 'base64'), E'\\n', '')"),
        _ => format!("translate(encode({bytes}, 'base64'), E'+/\\n', '-_')"),
    };
    let count = |is_time: bool, is_coarse: bool| match mode("time") {
        "isostring" if is_time => "iso_time($)".to_string(),
        "isostring" => "iso_date($) || 'T' || iso_time($::time)".into(),
        // A value out of range becomes null.
        "nanoseconds" => "CASE WHEN abs(micros($)) < 9223372036854775 THEN micros($) * 1000 END".into(),
        "connect" => "floor(micros($) / 1000)".into(),
        "adaptive" if is_coarse => "floor(micros($) / 1000)".into(),
        "adaptive_time_microseconds" if is_coarse && !is_time => "floor(micros($) / 1000)".into(),
        _ => "micros($)".into(),
    };
    let interval = match mode("interval") {
        "numeric" => "round((extract(year FROM $) * 12 + extract(month FROM $)) * 2629800e6 + extract(day FROM $) * 864e8
                      + extract(hour FROM $) * 36e8 + extract(minute FROM $) * 6e7 + extract(microseconds FROM $))",
        _ => "format('P%sY%sM%sDT%sH%sM%sS', extract(year FROM $), extract(month FROM $), extract(day FROM $), extract(hour FROM $),
                     extract(minute FROM $), trim_scale(extract(second FROM $)))",
    };
    let date = if mode("time") == "isostring" { "iso_date($) || 'Z'" } else { "$ - date '1970-01-01'" };
    let stamps: &[_] = &["0001-01-01", "0001-12-31 23:59:59 BC", "4713-01-01 BC", "1582-10-10", "99999-12-31"];
    let each = |element: String| {
        format!("ARRAY(SELECT CASE WHEN e IS NOT NULL THEN {} END FROM unnest($) e)", element.replace('$', "e"))
    };
    vec![
        ("bool", "r(2) = 1", &[], itself()),
        ("int2", "signed(32767)", &["-32768"], itself()),
        ("int4", "signed(2e9)", &["-2147483648", "2147483647"], itself()),
        ("int8", "signed(9e18)", &["-9223372036854775808", "9223372036854775807"], itself()),
        ("oid", "r(4e9)", &["4294967295"], "$::int8".into()),
        ("float4", "signed(1e9) * 10 ^ signed(25)", &["NaN", "-Infinity", "1e-45"], "$::float8".into()),
        ("float8", "signed(1e18) * 10 ^ signed(280)", &["NaN", "Infinity", "5e-324"], itself()),
        ("numeric(12, 2)", "number(9, 4)", &["0", "1.28", "-1.28", "-1.29", "9999999999.99"], decimal("2")),
        ("numeric(60, 20)", "number(39, 25)", &["0"], decimal("20")),
        ("numeric", "number(30, 30)", &["0.00", "100", "-0.5", "999999999999999999", "9223372036854775808"], variable),
        ("amount", "number(5, 4)", &[], decimal("3")),
        ("money", "number(15, 2)", &["-92233720368547758.08"], decimal("2")),
        ("text", "word()", &["", "\\N"], itself()),
        ("varchar(40)", "word()", &[], itself()),
        ("char(30)", "word()", &[], text()),
        ("citext", "word()", &[], text()),
        ("name", "word()", &[], text()),
        ("uuid", "md5(word() || random())", &[], text()),
        ("json", "json_build_object(word(), word())", &["null"], text()),
        ("jsonb", "jsonb_build_array(word(), number(5, 5))", &[], text()),
        ("ltree", "'a.' || digits(5)", &[], text()),
        ("tsvector", "to_tsvector('simple', word())", &[], text()),
        ("inet", "inet '192.0.2.0' + r(255)", &["2001:db8::1/64"], text()),
        ("macaddr", "left(md5(random()::text), 12)", &[], text()),
        ("int4range", "int4range(-r(9)::int, r(9)::int)", &["empty"], text()),
        ("mood", "(enum_range(NULL::mood))[1 + r(3)]", &[], text()),
        ("bytea", "convert_to(word(), 'UTF8') || int8send(signed(9e18))", &["\\x", "\\x00"], binary("$")),
        ("pair", "ROW(r(9), word())", &[], binary("convert_to(format('%s', $), 'UTF8')")),
        ("bit(12)", "r(4096)", &["000000000000"], "json_build_object('hex', encode(rtrim(decode(lpad(to_hex($::int & 255), 2, '0') || lpad(to_hex($::int >> 8), 2, '0'), 'hex'), '\\x00'), 'hex'))".into()),
        ("point", "point(signed(1e9) / 7.0, signed(1e9))", &[], "json_build_object('x', $[0], 'y', $[1])".into()),
        ("hstore", "hstore(ARRAY[word(), 'k'], ARRAY[word(), NULL])", &[""], "hstore_to_json($)".into()),
        ("date", "moment(2400000)", stamps, date.into()),
        ("time", "moment(1)", &["24:00", "00:00"], count(true, false)),
        ("time(3)", "moment(1)", &[], count(true, true)),
        ("timetz", "moment(1)::time || '+' || r(15) || ':30'", &[], "iso_time(($ AT TIME ZONE 'UTC')::time)".into()),
        ("timestamp", "moment(2400000)", stamps, count(false, false)),
        ("timestamp(2)", "moment(2400000)", stamps, count(false, true)),
        ("timestamptz", "moment(2400000)", stamps, "iso_date($::timestamp) || to_char($, '\"T\"HH24:MI:SS.US\"Z\"')".into()),
        ("interval", "make_interval(0, signed(9999)::int, 0, signed(99999)::int) + signed(1e14) * interval '1 us'", &["0", "-0.000001 s"], interval.into()),
        ("int8[]", "ARRAY[signed(9e18), NULL]", &["{}", "[3:4]={1,2}"], itself()),
        ("text[]", "ARRAY[word(), NULL, word()]", &["{\"\"}"], itself()),
        ("mood[]", "enum_range(NULL::mood)", &[], itself()),
        ("numeric(12, 2)[]", "ARRAY[number(9, 4), NULL]", &[], each(decimal("2"))),
        ("timestamp[]", "ARRAY[NULL, moment(100000)]", &[], each(count(false, false))),
        ("bytea[]", "ARRAY[convert_to(word(), 'UTF8'), NULL]", &[], each(binary("$"))),
    ]
}

/// In what PostgreSQL expects, `#` starts the unscaled value of a decimal.
fn agrees(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::String(text), Value::Object(bytes)) => {
            let unscaled = BigInt::from_signed_bytes_be(&hex::decode(bytes["hex"].as_str().unwrap()).unwrap());
            *text == format!("#{unscaled}") && bytes["hex"] == hex::encode(unscaled.to_signed_bytes_be())
        }
        (Value::Number(a), Value::Number(b)) if b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agrees(a, b)),
        (Value::Object(_), Value::String(json)) => {
            serde_json::from_str::<Value>(json).is_ok_and(|parsed| parsed == *expected)
        }
        (Value::Object(a), Value::Object(b)) => {
            a.iter().all(|(name, a)| b.get(name).is_some_and(|b| agrees(a, b)))
                && (a.len() == b.len() || b.contains_key("wkb"))
        }
        _ => expected == actual,
    }
}

fn round_trip(index: usize) {
    let modes: [(&str, &str, &[&'static str]); 5] = [
        ("decimal", "handling", &["precise", "double", "string"]),
        (
            "time",
            "precision",
            &["adaptive", "adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds"],
        ),
        ("binary", "handling", &["bytes", "hex", "base64", "base64-url-safe"]),
        ("interval", "handling", &["numeric", "string"]),
        ("hstore", "handling", &["json", "map"]),
    ];
    let mode = |kind: &str| modes.iter().find(|mode| mode.0 == kind).map(|mode| mode.2[index % mode.2.len()]).unwrap();
    let columns = columns(&mode);
    let mut case = Case::new(SETUP).with(&[("include.unknown.datatypes", "true")]);
    for (kind, noun, _) in modes {
        case.set(&format!("{kind}.{noun}.mode"), mode(kind));
    }
    let list = |item: &dyn Fn(usize, &Column) -> String| {
        columns.iter().enumerate().map(|(i, column)| item(i, column)).collect::<Vec<_>>().join(", ")
    };
    let value = |_, (ty, random, extremes, _): &Column| {
        let extremes: String = extremes
            .iter()
            .enumerate()
            .map(|(row, text)| format!("WHEN id = {row} THEN $e${text}$e$::{ty} "))
            .collect();
        format!("CASE {extremes} WHEN r(12) > 0 THEN ({random})::{ty} END")
    };
    case.sql(&format!("CREATE TABLE t (id int PRIMARY KEY, {})", list(&|i, column| format!("c{i} {}", column.0))));
    case.sql(&format!("INSERT INTO t SELECT id, {} FROM generate_series(0, {ROWS} - 1) id", list(&value)));
    let oracle = list(&|i, column| {
        format!("CASE WHEN num_nonnulls(c{i}) = 1 THEN to_json({}) END", column.3.replace('$', &format!("c{i}")))
    });
    let expected = case.sql(&format!("SELECT array_to_json(ARRAY[{oracle}]) FROM t ORDER BY id"));
    // None of the database's own settings may show in a value.
    for setting in [
        "TimeZone = 'Asia/Kathmandu'",
        "DateStyle = 'German'",
        "IntervalStyle = 'sql_standard'",
        "extra_float_digits = -5",
        "bytea_output = 'escape'",
        "client_encoding = 'LATIN1'",
    ] {
        case.sql(&format!("ALTER DATABASE {} SET {setting}", case.name));
    }
    let pgwake = case.start_synced();
    case.sql(&format!("INSERT INTO t SELECT id + {ROWS}, {} FROM t ORDER BY id", list(&|i, _| format!("c{i}"))));
    case.sync(&pgwake);

    let records = case.records("t");
    assert_eq!(records.len(), 2 * ROWS);
    for (row, record) in records.iter().enumerate() {
        let (expected, after): (Value, _) =
            (serde_json::from_str(&expected[row % ROWS]).unwrap(), record.value()["after"].take());
        for (i, column) in columns.iter().enumerate() {
            let actual = &after[format!("c{i}")];
            assert!(
                agrees(&expected[i], actual),
                "row {row}, {}: PostgreSQL holds {}, and the record {actual}",
                column.0,
                expected[i]
            );
        }
    }
}

#[test]
fn random_values_decode_to_what_postgres_holds_in_the_first_three_sets_of_modes() {
    (0..3).for_each(round_trip);
}

#[test]
fn random_values_decode_to_what_postgres_holds_in_the_other_modes() {
    (3..6).for_each(round_trip);
}

#[test]
fn a_value_that_its_schema_cannot_hold_stops_the_connector_or_is_counted() {
    let mut case = Case::new("CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 2)); INSERT INTO t VALUES (1, 'NaN')");
    case.set("event.converting.failure.handling.mode", "fail")
        .start()
        .finish()
        .expect(1, &["public.t: column n holds a value"]);
    let pgwake = case.set("event.converting.failure.handling.mode", "warn").start_synced();
    assert_eq!(case.records("t")[0].value()["after"], json!({ "id": 1, "n": null }));
    pgwake.stop().expect(0, &["published as null", "1 values did not fit"]);
}
