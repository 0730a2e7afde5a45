//! Java client settings that have no default of pgwake's own: passed on to librdkafka, or reported.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::layers::Layers;
use super::reader::{Decl, Reader, decl};

pub(super) const TUNING: &[Decl] = &[
    decl("acks", "all", "Always `all`; another value draws a warning."),
    decl("enable.idempotence", "true", "Always `true`; another value draws a warning."),
    decl("delivery.timeout.ms", "", "How long a record is retried; at most, and by default, `transaction.timeout.ms`."),
    decl("retry.backoff.ms", "", "The first pause before a record is sent again."),
    decl("retry.backoff.max.ms", "", "The longest such pause."),
    decl("send.buffer.bytes", "", "The socket's buffer; -1 for the system's default."),
    decl("receive.buffer.bytes", "", "The same."),
    decl("reconnect.backoff.ms", "", "The first pause before reconnecting. This and those below serve every client."),
    decl("reconnect.backoff.max.ms", "", "The longest such pause."),
    decl("connections.max.idle.ms", "", "Closes a connection that has been idle this long."),
    decl("socket.connection.setup.timeout.ms", "", "Bounds connecting, with TLS and SASL."),
    decl("metadata.max.age.ms", "", "How often the list of brokers and partitions is read again."),
];

type Settings = BTreeMap<String, String>;

/// librdkafka's settings for the producer, and those for every client.
pub(super) fn read(reader: &Reader, delivery: RangeInclusive<i64>) -> (Settings, Settings) {
    let own = Layers::new(reader, &["producer.override.", "producer."], "");
    for (name, always) in [("acks", &["all", "-1"][..]), ("enable.idempotence", &["true"])] {
        let setting = own.get(name);
        if setting.is_given() && !always.contains(&&*setting.value.to_lowercase()) {
            own.warn(
                &setting,
                format!("has no effect: it is always {}, so that no record is lost or doubled", always[0]),
            );
        }
    }
    let most = i64::from(i32::MAX);
    let producer = [
        ("delivery.timeout.ms", "message.timeout.ms", delivery),
        ("retry.backoff.ms", "retry.backoff.ms", 1..=300_000),
        ("retry.backoff.max.ms", "retry.backoff.max.ms", 1..=300_000),
        ("send.buffer.bytes", "socket.send.buffer.bytes", 0..=100_000_000),
        ("receive.buffer.bytes", "socket.receive.buffer.bytes", 0..=100_000_000),
    ];
    let shared = [
        ("reconnect.backoff.ms", "reconnect.backoff.ms", 0..=3_600_000),
        ("reconnect.backoff.max.ms", "reconnect.backoff.max.ms", 0..=3_600_000),
        ("connections.max.idle.ms", "connections.max.idle.ms", 0..=most),
        ("socket.connection.setup.timeout.ms", "socket.connection.setup.timeout.ms", 1000..=most),
        ("metadata.max.age.ms", "topic.metadata.refresh.interval.ms", 1000..=3_600_000),
    ];
    let any = Layers::new(reader, &["producer.override.", "producer.", ""], "");
    (translate(&own, producer), translate(&any, shared))
}

fn translate<const N: usize>(layers: &Layers<'_>, names: [(&str, &str, RangeInclusive<i64>); N]) -> Settings {
    let mut numbers = BTreeMap::new();
    for (java, name, range) in names {
        let setting = layers.get(java);
        match setting.value.parse::<i64>() {
            Ok(number) => drop(numbers.insert(name, number.min(*range.end()).max(*range.start()))),
            Err(_) if setting.is_given() => layers.warn(&setting, "is not a whole number, and is ignored"),
            Err(_) => {}
        }
    }
    // librdkafka refuses a longest pause below the first, where Java makes the pause constant.
    for (first, longest, default) in
        [("reconnect.backoff.ms", "reconnect.backoff.max.ms", 100), ("retry.backoff.ms", "retry.backoff.max.ms", 10)]
    {
        if numbers.contains_key(first) || numbers.contains_key(longest) {
            let least = numbers.get(first).copied().unwrap_or(default);
            numbers.insert(longest, numbers.get(longest).copied().unwrap_or(1000).max(least));
        }
    }
    numbers.into_iter().map(|(name, number)| (name.into(), number.to_string())).collect()
}
