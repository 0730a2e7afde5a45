//! Avro as JSON, by apache-avro.

use std::sync::Once;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::validator::{
    SchemaNameValidator, SchemaNamespaceValidator, set_schema_name_validator, set_schema_namespace_validator,
};
use apache_avro::{AvroResult, Schema};
use serde_json::{Value, json};

/// Debezium registers namespaces such as `srv.public.9lives`, which Java's Avro accepts.
struct Lenient;

impl SchemaNameValidator for Lenient {
    fn validate(&self, name: &str) -> AvroResult<usize> {
        Ok(name.rfind('.').map_or(0, |dot| dot + 1))
    }
}

impl SchemaNamespaceValidator for Lenient {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

pub fn parse_schema(text: &str) -> Schema {
    static LENIENCE: Once = Once::new();
    LENIENCE.call_once(|| {
        assert!(
            set_schema_name_validator(Box::new(Lenient)).is_ok()
                && set_schema_namespace_validator(Box::new(Lenient)).is_ok()
        )
    });
    Schema::parse_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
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
