//! What `pgwake check` says of a principal's rights.

use super::ITEMS;
use super::broker::Operation::{Create, Describe, Read, Write};
use super::broker::{BROKER, Resource, grant};
use crate::check::check;
use crate::support::Case;

#[test]
fn missing_rights_in_kafka_are_named_until_they_are_granted() {
    let login = "org.apache.kafka.common.security.plain.PlainLoginModule required username=checker password=\"checker-s3cr3t\";";
    let mut case = Case::new(ITEMS).with(&[
        ("bootstrap.servers", &BROKER.address_of("SASL")),
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.jaas.config", login),
    ]);
    let (topic, offsets) = (case.topic("items"), case.config["offset.storage.topic"].clone());
    let id = format!("pgwake-{}-0", case.name);
    check(&case, 1, &[&format!("with the prefix {id}"), &topic, &offsets, "grant the principal Describe"], &[]);

    grant("checker", &[Write], Resource::TransactionalId, &format!("{id}*"));
    grant("checker", &[Create, Read, Write], Resource::Topic, &offsets);
    grant("checker", &[Describe], Resource::Topic, &topic);
    check(&case, 1, &["the principal may not create them"], &["transactions work"]);

    grant("checker", &[Create], Resource::Topic, &topic);
    // A start makes the topic, and stores an offset before its first record fails.
    case.start().wait_for_log(&format!("created the topic {topic}"));
    check(&case, 1, &[&format!("may not write to {topic};")], &[]);
    grant("checker", &[Write], Resource::Topic, &topic);
    check(&case, 0, &[], &[]);

    case.set("group.id", "exact");
    grant("checker", &[Write], Resource::TransactionalId, &format!("exact-{}-0", case.name));
    check(&case, 0, &[], &["could not be tried"]);
}
