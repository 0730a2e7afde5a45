//! Keys that no option has read. Each is reported by name, and refused if ignoring it would change
//! the data or expose it.

use super::reader::Reader;
use super::reference::SECTIONS;

/// A key, or a family of keys if it ends in a dot or starts with one; and the values that ask for
/// nothing that pgwake does not do anyway.
pub(super) const REFUSED: &[(&str, &[&str])] = &[
    ("converters", &[]),
    ("post.processors", &[]),
    ("topic.naming.strategy", &["io.debezium.schema.SchemaTopicNamingStrategy"]),
    ("sourceinfo.struct.maker", &["io.debezium.connector.postgresql.PostgresSourceInfoStructMaker"]),
    ("transaction.metadata.factory", &["io.debezium.pipeline.txmetadata.DefaultTransactionMetadataFactory"]),
    ("source.struct.version", &["v2"]),
    ("snapshot.query.mode", &["select_all"]),
    ("slot.stream.params", &[]),
    ("include.schema.comments", &["false"]),
    ("database.sslfactory", &[]),
    ("database.ssl", &["false"]),
    (".partitioner.class", &[]),
    (".partitioner.ignore.keys", &["false"]),
    (".interceptor.classes", &[]),
    (".security.protocol", &["PLAINTEXT"]),
    (".use.latest.version", &["false"]),
    (".use.schema.id", &["-1"]),
    (".normalize.schemas", &["false"]),
    (".connect.meta.data", &["true"]),
    (".scrub.invalid.names", &["false"]),
    (".generalized.sum.type.support", &["false"]),
    (".context.name.strategy", &[]),
    (".schema.id.serializer", &["io.confluent.kafka.serializers.schema.id.PrefixSchemaIdSerializer"]),
    (".converter.encoding", &["UTF-8", "UTF8"]),
    (".drop.fields.header.name", &[]),
    (".offset.field", &[]),
];

/// Keys of Debezium and Kafka Connect that tune machinery which pgwake does not have.
pub(super) const NO_EFFECT: &[&str] = &[
    "tasks.max",
    "poll.interval.ms",
    "max.batch.size",
    "max.queue.size",
    "snapshot.fetch.size",
    "query.fetch.size",
    "snapshot.delay.ms",
    "streaming.delay.ms",
    "snapshot.locking.mode",
    "snapshot.isolation.mode",
    "snapshot.tables.order.by.row.count",
    "snapshot.max.threads.multiplier",
    "incremental.snapshot.",
    "read.only",
    "schema.refresh.mode",
    "xmin.fetch.interval.ms",
    "flush.lsn.source",
    "lsn.flush.",
    "offset.flush.",
    "offset.mismatch.strategy",
    "offset.storage",
    "offset.storage.file.filename",
    "config.storage.",
    "status.storage.",
    "plugin.path",
    "plugin.discovery",
    "rest.",
    "listeners",
    "errors.",
    "event.processing.failure.handling.mode",
    "database.query.timeout.ms",
    "database.history.",
    "database.server.id",
    "schema.history.",
    "include.schema.changes",
    "topic.cache.size",
    "table.ignore.builtin",
    "custom.metric.tags",
    "notification.",
    "openlineage.",
    "guardrail.",
    "signal.poll.interval.ms",
    "signal.kafka.",
    "signal.consumer.",
    "exactly.once.support",
    "transaction.boundary",
    "transaction.boundary.interval.ms",
    "connector.client.config.override.policy",
    "internal.",
    "producer.",
    "consumer.",
    "admin.",
    "key.converter.",
    "value.converter.",
    "header.converter.",
    "executor.shutdown.timeout.ms",
    "connection.validation.timeout.ms",
];

fn belongs(key: &str, family: &str) -> bool {
    key == family
        || family.ends_with('.') && key.starts_with(family)
        || family.starts_with('.') && key.ends_with(family)
}

pub(super) fn judge(reader: &Reader) {
    for (key, value) in reader.unused() {
        if key.starts_with(['_', '#', '/']) || key.starts_with("config.providers") {
            continue;
        }
        let refused = REFUSED.iter().find(|(family, _)| belongs(key, family));
        // Debezium's own clients for other databases' schema history never start here.
        let foreign = key.starts_with("schema.history.") || key.starts_with("database.history.");
        match refused.filter(|_| !foreign) {
            Some((_, harmless)) if value.is_empty() || harmless.iter().any(|ok| ok.eq_ignore_ascii_case(value)) => {}
            Some(_) => {
                reader.refuse(key, "is not supported, and ignoring it would change the data or expose it; remove it")
            }
            None if key == "tasks.max" && value == "1" => {}
            None if NO_EFFECT.iter().any(|family| belongs(key, family)) => reader.warn(key, "has no effect here"),
            None => match suggestion(key) {
                Some(known) => reader.warn(key, format!("is unknown and ignored; did you mean {known}?")),
                None if key.starts_with("transforms.") || key.starts_with("predicates.") => {
                    reader.warn(key, "is ignored: no transform that is listed in transforms reads it");
                }
                // A mistyped masking key may still hold a salt.
                None => reader.warn(key.split(".salt.").next().unwrap_or(key), "is unknown and ignored"),
            },
        }
    }
}

fn suggestion(key: &str) -> Option<&'static str> {
    let spelling = key.to_lowercase().replace(['_', '-'], ".");
    let known = SECTIONS.iter().filter(|section| section.prefix.is_empty()).flat_map(|section| section.options);
    let distance = |known: &str| match known.strip_prefix(&spelling) {
        Some(".list" | ".ms" | ".mode") => 1,
        _ => strsim::damerau_levenshtein(known, &spelling),
    };
    let limit = (key.len() / 5).min(3);
    known
        .map(|option| (distance(option.key), option.key))
        .filter(|&(distance, _)| distance <= limit)
        .min()
        .map(|(_, key)| key)
}
