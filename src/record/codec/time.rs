//! Dates, times and intervals, as numbers or in the spelling of `java.time`.

use crate::config::IntervalMode;
use crate::model::calendar::{self, DAY, Moment, SECOND};
use crate::record::format::{Format, Text};

/// The JDBC driver's stand-ins for infinite timestamps, which Debezium publishes as microseconds.
const INFINITY: i64 = 9_223_372_036_825_200_000;
const NEGATIVE_INFINITY: i64 = -9_223_372_036_832_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
    /// Connect's own logical types, in days or milliseconds.
    Connect,
    Iso,
}

#[inline]
fn iso_timestamp<F: Format>(format: &F, out: &mut Vec<u8>, days: i64, micros: i64, digits: usize) {
    let mut text = Text::default();
    text.date(days);
    text.push(b"T");
    text.clock(micros, digits);
    format.string(out, text.as_bytes());
}

pub fn date<F: Format>(format: &F, out: &mut Vec<u8>, text: &[u8], unit: Unit) -> Option<()> {
    let days = match calendar::parse_moment(text)? {
        Moment::At(days, _) => i32::try_from(days).ok()?,
        _ if unit == Unit::Iso => {
            format.string(out, text);
            return Some(());
        }
        Moment::Infinity => i32::MAX,
        Moment::NegativeInfinity => i32::MIN,
    };
    match unit {
        Unit::Iso => {
            let mut text = Text::default();
            text.date(days.into());
            text.push(b"Z");
            format.string(out, text.as_bytes());
        }
        Unit::Connect => format.instant(out, days.into(), i64::from(days) * 86_400_000),
        _ => format.long(out, days.into()),
    }
    Some(())
}

pub fn time<F: Format>(format: &F, out: &mut Vec<u8>, text: &[u8], unit: Unit) -> Option<()> {
    let micros = calendar::parse_time(text).filter(|micros| (0..=DAY).contains(micros))?;
    if unit != Unit::Iso {
        return count(format, out, micros, unit);
    }
    let mut text = Text::default();
    text.clock(micros, 0);
    format.string(out, text.as_bytes());
    Some(())
}

pub fn zoned_time<F: Format>(format: &F, out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
    let mut clock = Text::default();
    clock.clock(calendar::parse_time(text)?.rem_euclid(DAY), 0);
    format.string(out, clock.as_bytes());
    Some(())
}

#[inline]
fn count<F: Format>(format: &F, out: &mut Vec<u8>, micros: i64, unit: Unit) -> Option<()> {
    match unit {
        Unit::Micros => format.long(out, micros),
        Unit::Millis => format.long(out, micros.div_euclid(1000)),
        Unit::Nanos => format.long(out, micros.checked_mul(1000)?),
        Unit::Connect => format.instant(out, micros.div_euclid(1000), micros.div_euclid(1000)),
        Unit::Iso => iso_timestamp(format, out, micros.div_euclid(DAY), micros.rem_euclid(DAY), 0),
    }
    Some(())
}

#[inline]
pub fn timestamp<F: Format>(format: &F, out: &mut Vec<u8>, text: &[u8], unit: Unit) -> Option<()> {
    match (calendar::parse_moment(text)?, unit) {
        (Moment::At(days, micros), Unit::Iso) => iso_timestamp(format, out, days, micros, 0),
        // PostgreSQL's last thirty years overflow microseconds since 1970, but not milliseconds.
        (Moment::At(days, micros), Unit::Millis | Unit::Connect) => {
            let millis = days.checked_mul(DAY / 1000)?.checked_add(micros / 1000)?;
            if unit == Unit::Connect { format.instant(out, millis, millis) } else { format.long(out, millis) }
        }
        (Moment::At(days, micros), _) => count(format, out, days.checked_mul(DAY)?.checked_add(micros)?, unit)?,
        (Moment::Infinity, Unit::Nanos) => format.long(out, i64::MAX),
        (Moment::NegativeInfinity, Unit::Nanos) => format.long(out, i64::MIN),
        (Moment::Infinity, _) => count(format, out, INFINITY, unit)?,
        (Moment::NegativeInfinity, _) => count(format, out, NEGATIVE_INFINITY, unit)?,
    }
    Some(())
}

#[inline]
pub fn zoned_timestamp<F: Format>(format: &F, out: &mut Vec<u8>, text: &[u8], digits: usize) -> Option<()> {
    match calendar::parse_moment(text)? {
        Moment::At(days, micros) => iso_timestamp(format, out, days, micros, digits),
        _ => format.string(out, text),
    }
    Some(())
}

/// Reads the `postgres` style: `1 year 2 mons -3 days +04:05:06.789`.
pub fn interval<F: Format>(format: &F, out: &mut Vec<u8>, text: &[u8], mode: IntervalMode) -> Option<()> {
    if mode == IntervalMode::String && text.ends_with(b"infinity") {
        format.string(out, text);
        return Some(());
    }
    let (mut years, mut months, mut days, mut micros) = (0_i32, 0_i32, 0_i32, 0);
    let mut words = str::from_utf8(text).ok()?.split(' ');
    while let Some(word) = words.next() {
        if word.contains(':') {
            // The hours stand apart, because the most negative interval has no positive twin.
            let (hours, _) = word.split_once(':')?;
            let rest = calendar::parse_minutes(&word.as_bytes()[hours.len()..])?;
            let whole = hours.parse::<i64>().ok()?.checked_mul(3600 * SECOND)?;
            micros = whole.checked_add(if word.starts_with('-') { -rest } else { rest })?;
            continue;
        }
        *match words.next()?.trim_end_matches('s') {
            "year" => &mut years,
            "mon" => &mut months,
            "day" => &mut days,
            _ => return None,
        } = word.parse().ok()?;
    }
    if mode == IntervalMode::Numeric {
        // A month counts as a twelfth of 365.25 days.
        let seconds = (i128::from(years) * 12 + i128::from(months)) * 2_629_800 + i128::from(days) * 86_400;
        format.long(out, (seconds * i128::from(SECOND) + i128::from(micros)).try_into().ok()?);
        return Some(());
    }
    let (hours, minutes, rest) = (micros / SECOND / 3600, micros / SECOND / 60 % 60, micros % (60 * SECOND));
    let mut seconds = Text::default();
    seconds.push(if rest < 0 { b"-" } else { b"" });
    seconds.number(rest.abs() / SECOND);
    seconds.fraction(rest.abs() % SECOND, 0);
    let head = format!("P{years}Y{months}M{days}DT{hours}H{minutes}M");
    format.string(out, &[head.as_bytes(), seconds.as_bytes(), b"S"].concat());
    Some(())
}
