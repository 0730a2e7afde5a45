//! Decimals and times as a person reads them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use num_bigint::BigInt;
use serde_json::Value;

use crate::model::calendar::DAY;
use crate::record::format::Text;
use crate::record::format::plain::decimal_text;

/// Spells out a value of a logical type. Decimals become strings, which keep every digit.
pub fn spell(value: Value, name: &Value, parameters: &Value) -> Value {
    let decimal = |unscaled: &Value, scale: i64| {
        let bytes = STANDARD.decode(unscaled.as_str()?).ok()?;
        Some(decimal_text(
            &BigInt::from_signed_bytes_be(&bytes),
            scale.try_into().ok().filter(|scale| *scale <= 20_000)?,
        ))
    };
    let time = |per_second: i128, with_date: bool, with_clock: bool| {
        let micros =
            i128::from(value.as_i64()?) * 1_000_000 / per_second.max(1) * if per_second == 0 { 86_400 } else { 1 };
        let mut text = Text::default();
        if with_date {
            text.date(micros.div_euclid(DAY.into()).try_into().ok()?);
            text.push(if with_clock { b"T" } else { b"" });
        }
        if with_clock {
            text.clock(if with_date { micros.rem_euclid(DAY.into()) } else { micros.clamp(0, DAY.into()) } as i64, 0);
        }
        Some(String::from_utf8_lossy(text.as_bytes()).trim_end_matches('Z').to_string())
    };
    let name = name.as_str().filter(|name| name.starts_with("io.debezium.") || name.starts_with("org.apache.kafka."));
    let spelled = match name.and_then(|name| name.rsplit('.').next()) {
        Some("Decimal") => parameters["scale"].as_str().and_then(|scale| decimal(&value, scale.parse().ok()?)),
        Some("VariableScaleDecimal") => value["scale"].as_i64().and_then(|scale| decimal(&value["value"], scale)),
        Some("Date") => time(0, true, false),
        Some("Time") => time(1000, false, true),
        Some("MicroTime") => time(1_000_000, false, true),
        Some("NanoTime") => time(1_000_000_000, false, true),
        Some("Timestamp") => time(1000, true, true),
        Some("MicroTimestamp") => time(1_000_000, true, true),
        Some("NanoTimestamp") => time(1_000_000_000, true, true),
        _ => None,
    };
    spelled.map_or(value, Value::String)
}
