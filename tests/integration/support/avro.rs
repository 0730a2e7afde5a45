//! Avro as JSON, by apache-avro.

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use serde_json::{Value, json};

pub fn parse_schema(text: &str) -> Schema {
    let mut schema = serde_json::from_str(text).unwrap();
    respell_names(&mut schema);
    Schema::parse(schema).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// Debezium registers namespaces such as `srv.public.9lives`, which Java's Avro accepts and apache-avro does not.
/// Decoding needs no name of a record, so each is spelled in hex.
fn respell_names(schema: &mut Value) {
    const BUILT_IN: [&str; 11] =
        ["null", "boolean", "int", "long", "float", "double", "bytes", "string", "record", "array", "map"];
    match schema {
        Value::String(name) if !name.is_empty() && !BUILT_IN.contains(&name.as_str()) => {
            *name = name.split('.').map(|part| format!("_{}", hex::encode(part))).collect::<Vec<_>>().join(".");
        }
        Value::Array(union) => union.iter_mut().for_each(respell_names),
        Value::Object(object) => {
            for (key, value) in object {
                match (key.as_str(), value) {
                    ("name" | "namespace" | "type" | "items" | "values", value) => respell_names(value),
                    ("fields", Value::Array(fields)) => {
                        fields.iter_mut().for_each(|field| respell_names(&mut field["type"]))
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

pub fn decode_datum(schema: &Schema, mut datum: &[u8]) -> Value {
    let value = GenericDatumReader::builder(schema).build().unwrap().read_value(&mut datum).unwrap();
    assert!(datum.is_empty(), "bytes are left over");
    plain(value)
}

/// Unions are unwrapped, bytes and decimals are `{"hex": ..}`, and non-finite floats are strings.
pub fn plain(value: Avro) -> Value {
    let float = |number: f64| {
        if number.is_finite() { json!(number) } else { json!(number.to_string().replace("inf", "Infinity")) }
    };
    match value {
        Avro::Union(_, value) => plain(*value),
        Avro::Record(fields) => fields.into_iter().map(|(name, value)| (name, plain(value))).collect(),
        Avro::Map(entries) => entries.into_iter().map(|(key, value)| (key, plain(value))).collect(),
        Avro::Array(items) => items.into_iter().map(plain).collect(),
        Avro::Bytes(bytes) => json!({ "hex": hex::encode(bytes) }),
        Avro::Decimal(decimal) => plain(Avro::Bytes(decimal.try_into().unwrap())),
        Avro::Float(number) => float(number.into()),
        Avro::Double(number) => float(number),
        other => other.try_into().unwrap(),
    }
}
