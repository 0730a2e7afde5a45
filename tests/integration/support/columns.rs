//! What an event must hold for a column's value under Debezium's default modes, worked out by PostgreSQL.

use num_bigint::BigInt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Case;

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    /// Beneath any domains, and for an array that of its elements.
    base: String,
    modifier: i32,
    is_array: bool,
}

impl Column {
    pub fn all(case: &Case, table: &str) -> Vec<Self> {
        let columns = case.sql(&format!(
            "WITH RECURSIVE chain AS (
                 SELECT attnum, attname, atttypid AS type, atttypmod AS modifier, false AS is_array FROM pg_attribute
                 WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
                 UNION ALL
                 SELECT attnum, attname, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
                        is_array OR typtype <> 'd'
                 FROM chain JOIN pg_type t ON t.oid = type WHERE typtype = 'd' OR typcategory = 'A')
             SELECT json_build_object('name', attname, 'modifier', modifier, 'is_array', is_array,
                 'base', CASE typtype WHEN 'e' THEN 'text' WHEN 'r' THEN 'text' ELSE typname END)
             FROM chain JOIN pg_type t ON t.oid = type WHERE typtype <> 'd' AND typcategory <> 'A' ORDER BY attnum"
        ));
        columns.iter().map(|column| serde_json::from_str(column).unwrap()).collect()
    }

    /// JSON that [`Self::in_event`] takes. A type that is not known here fails the test.
    pub fn sql(&self) -> String {
        let name = format!("\"{}\"", self.name.replace('"', "\"\""));
        let (value, precision) = (if self.is_array { "element" } else { &name }, self.modifier);
        let per_second = if (0..=3).contains(&precision) { 1000 } else { 1_000_000 };
        let converted = match &*self.base {
            "bool" | "int2" | "int4" | "int8" => value.into(),
            "oid" => format!("{value}::int8"),
            "text" | "varchar" | "bpchar" | "citext" | "uuid" | "json" | "jsonb" | "xml" | "inet" | "cidr"
            | "macaddr" | "ltree" => format!("CASE WHEN num_nulls({value}) = 0 THEN format('%s', {value}) END"),
            "float4" | "float8" => format!("{value}::float8::text"),
            "numeric" if self.modifier < 0 => format!("trim_scale({value})::text"),
            "numeric" => format!("{value}::text"),
            "bytea" => format!("encode({value}, 'hex')"),
            "date" => format!(
                "CASE {value} WHEN 'infinity' THEN {} WHEN '-infinity' THEN {} ELSE {value} - '1970-01-01' END",
                i32::MAX,
                i32::MIN
            ),
            "time" | "timestamp" => format!("(extract(epoch FROM {value}) * {per_second})::int8"),
            "timestamptz" => {
                let fraction = match precision {
                    0 => String::new(),
                    1..6 => format!(".FF{precision}"),
                    _ => ".US".into(),
                };
                // ISO 8601 has a year 0, and a sign where four digits do not do.
                format!(
                    "(SELECT CASE WHEN NOT isfinite(utc) THEN utc::text ELSE
                         CASE WHEN year < -1 THEN '-' WHEN year > 9999 THEN '+' ELSE '' END
                         || to_char(abs(year + (year < 0)::int), 'FM990000')
                         || to_char(utc, '-MM-DD\"T\"HH24:MI:SS{fraction}\"Z\"') END
                      FROM timezone('UTC', {value}) utc, extract(year FROM utc) year)"
                )
            }
            // A month has a twelfth of 365.25 days.
            "interval" => format!(
                "((extract(epoch FROM {value}) + extract(month FROM {value}) * 0.4375 * 86400) * 1000000)::int8"
            ),
            other => panic!("{}: the replay cannot compare a column of the type {other}", self.name),
        };
        match self.is_array {
            true => format!(
                "CASE WHEN {name} IS NOT NULL THEN to_json(ARRAY(SELECT {converted} FROM unnest({name}) element)) END"
            ),
            false => format!("to_json({converted})"),
        }
    }

    pub fn in_event(&self, value: Value) -> Value {
        let text = match value {
            Value::Array(items) => return items.into_iter().map(|item| self.in_event(item)).collect(),
            Value::String(text) => text,
            other => return other,
        };
        match &*self.base {
            "float4" | "float8" => {
                text.parse::<f64>().ok().filter(|it| it.is_finite()).map_or(text.into(), Value::from)
            }
            "bytea" => json!({ "hex": text }),
            "numeric" => {
                // No decimal holds NaN or an infinity.
                let Ok(unscaled) = text.replace('.', "").parse::<BigInt>() else { return Value::Null };
                let bytes = json!({ "hex": hex::encode(unscaled.to_signed_bytes_be()) });
                let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                if self.modifier < 0 { json!({ "scale": scale, "value": bytes }) } else { bytes }
            }
            _ => text.into(),
        }
    }
}
