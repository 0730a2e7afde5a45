use super::broker::Operation::{Create, Describe, DescribeConfigs, Read, Write};
use super::broker::Resource::{Group, Topic, TransactionalId};
use super::broker::{BROKER, OLD_SUITE, count, grant, produce, set_password};
use super::pki::{KEY_PASSWORD, STORE_PASSWORD, path, text};
use super::{ITEMS, Keys, judge, start, wait_for_retry};
use crate::support::Case;
use crate::support::api::Worker;

const ALGORITHM: &str = "ssl.endpoint.identification.algorithm";

fn case(listener: &str, protocol: &str) -> Case {
    let json = "org.apache.kafka.connect.json.JsonConverter";
    Case::new(ITEMS).with(&[
        ("key.converter", json),
        ("value.converter", json),
        ("snapshot.mode", "initial_only"),
        ("bootstrap.servers", &BROKER.address_of(listener)),
        ("security.protocol", protocol),
    ])
}

fn jaas(module: &str, user: &str, password: &str) -> String {
    let package = module.to_lowercase();
    format!(
        "org.apache.kafka.common.security.{package}.{module}LoginModule required username=\"{user}\" password=\"{password}\";"
    )
}

/// A snapshot with these keys reaches a new topic.
#[track_caller]
fn publishes(case: &Case, keys: Keys<'_>) {
    let prefix = format!("{}.{}", case.name, rand::random::<u32>());
    judge(start(case, &[keys, &[("topic.prefix", &prefix)]].concat(), &[]).finish(), 0, &[]);
    assert_eq!(count(&format!("{prefix}.public.items")), 2);
}

#[track_caller]
fn refused(case: &Case, keys: Keys<'_>, code: i32, phrases: &[&str]) {
    judge(start(case, keys, &[]).finish(), code, phrases);
}

#[test]
fn a_broker_is_trusted_by_every_kind_of_store() {
    let case = case("TLS", "SSL");
    let (location, password) = ("ssl.truststore.location", ("ssl.truststore.password", STORE_PASSWORD));
    publishes(&case, &[(location, path("java-trust.jks"))]);
    // The type is left at JKS, as Java allows.
    publishes(&case, &[(location, path("java-trust.p12")), password]);
    publishes(&case, &[(location, path("java-trust-open.p12")), password, ("ssl.truststore.type", "PKCS12")]);
    publishes(&case, &[(location, path("middle.crt")), ("ssl.truststore.type", "PEM")]);
    // As a properties file with continued lines gives it.
    publishes(&case, &[("ssl.truststore.certificates", &(text("rogue.crt") + &text("root.crt")).replace('\n', " "))]);

    for store in ["java-trust.jks", "java-trust.p12"] {
        let keys = [(location, path(store)), ("ssl.truststore.password", "wrong-s3cr3t")];
        refused(&case, &keys, 2, &[location, "ssl.truststore.password is not the password"]);
    }
    refused(&case, &[(location, path("absent"))], 2, &[location, "cannot be read"]);
    refused(&case, &[(location, &text("client.key"))], 2, &[location, "cannot be read"]);
    let (whole, cut) = (std::fs::read(path("java-trust.jks")).unwrap(), case.folder.path().join("cut.jks"));
    std::fs::write(&cut, &whole[..whole.len() / 2]).unwrap();
    refused(&case, &[(location, cut.to_str().unwrap())], 2, &[location, "damaged"]);
}

#[test]
fn a_wrong_authority_or_host_name_is_refused() {
    let case = case("TLS", "SSL").with(&[("ssl.truststore.location", path("root.crt"))]);
    let key = "admin.override.ssl.truststore.location";
    refused(&case, &[(key, path("rogue.crt"))], 1, &["certificate verify failed", key]);
    refused(&case, &[("ssl.truststore.location", "")], 1, &["certificate verify failed", "ssl.truststore.location"]);
    let by_name = ("bootstrap.servers", &*BROKER.address_of("TLS").replace("127.0.0.1", "localhost"));
    refused(&case, &[by_name], 1, &["certificate verify failed", ALGORITHM]);
    publishes(&case, &[by_name, (ALGORITHM, "")]);
    refused(&case, &[(ALGORITHM, ""), (key, path("rogue.crt"))], 1, &["certificate verify failed"]);
}

#[test]
fn a_client_certificate_comes_from_every_kind_of_store() {
    let trust = [("ssl.truststore.location", path("java-trust.jks")), ("ssl.truststore.password", STORE_PASSWORD)];
    let case = case("MUTUAL", "SSL").with(&trust);
    let (location, password) = ("ssl.keystore.location", ("ssl.keystore.password", STORE_PASSWORD));
    let key_password = ("ssl.key.password", KEY_PASSWORD);
    publishes(&case, &[(location, path("java-client.jks")), password, key_password]);
    publishes(&case, &[(location, path("java-client-legacy.p12")), password]);
    publishes(&case, &[(location, path("client.p12")), password, ("ssl.keystore.type", "PKCS12")]);
    publishes(&case, &[(location, path("client.pem")), ("ssl.keystore.type", "PEM")]);
    let (key, chain) = (text("locked.key").replace('\n', ""), text("client.crt"));
    publishes(&case, &[("ssl.keystore.key", &key), ("ssl.keystore.certificate.chain", &chain), key_password]);

    refused(&case, &[], 1, &["alert", location]);
    refused(&case, &[(location, path("stranger.pem"))], 1, &["alert", location]);
    refused(&case, &[(location, path("java-client.jks")), password], 2, &["ssl.key.password is needed"]);
    let keys = [("ssl.keystore.key", &*text("renewed.key")), ("ssl.keystore.certificate.chain", &chain)];
    refused(&case, &keys, 2, &["ssl.keystore.key", "no certificate"]);
}

#[test]
fn protocols_and_cipher_suites_limit_the_handshake() {
    let case = case("OLD", "SSL").with(&[("ssl.truststore.location", path("root.crt"))]);
    let only_13 = ("ssl.enabled.protocols", "TLSv1.3");
    publishes(&case, &[("ssl.protocol", "TLSv1.2"), ("ssl.cipher.suites", OLD_SUITE)]);
    publishes(&case, &[only_13, ("bootstrap.servers", &BROKER.address_of("TLS"))]);
    refused(&case, &[only_13], 1, &["alert", "ssl.enabled.protocols"]);
    refused(
        &case,
        &[("ssl.cipher.suites", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384")],
        1,
        &["alert", "ssl.cipher.suites"],
    );
}

#[test]
fn each_sasl_mechanism_logs_in_and_names_a_wrong_password() {
    let secured = case("BOTH", "SASL_SSL").with(&[("ssl.truststore.location", path("root.crt"))]);
    let plain = case("SASL", "SASL_PLAINTEXT");
    for (case, mechanism, module, password) in [
        (&secured, "PLAIN", "Plain", r#"a\"b\\c ;s3cr3t"#),
        (&plain, "SCRAM-SHA-256", "Scram", "short-s3cr3t"),
        (&secured, "SCRAM-SHA-512", "Scram", "long-s3cr3t"),
    ] {
        let keys = [("sasl.mechanism", mechanism), ("sasl.jaas.config", &jaas(module, "admin", password))];
        publishes(case, &keys);
        let key = "producer.override.sasl.jaas.config";
        let wrong = [keys[0], keys[1], (key, &jaas(module, "admin", "wrong-s3cr3t"))];
        refused(case, &wrong, 1, &["Authentication failed", key]);
    }
    let (brief, line) = (BROKER.address_of("BRIEF"), jaas("Plain", "admin", "s3cr3t"));
    let keys = [("bootstrap.servers", &*brief), ("sasl.mechanism", "PLAIN"), ("sasl.jaas.config", &line)];
    refused(&plain, &keys, 1, &["SCRAM-SHA-256", "sasl.mechanism"]);
}

#[test]
fn a_listener_of_another_protocol_is_named() {
    let (line, trust) = (jaas("Plain", "admin", "s3cr3t"), path("root.crt"));
    let keys = [("sasl.mechanism", "PLAIN"), ("sasl.jaas.config", &line), ("ssl.truststore.location", trust)];
    let cases = [("TLS", "PLAINTEXT"), ("SASL", "PLAINTEXT"), ("PLAINTEXT", "SSL"), ("PLAINTEXT", "SASL_PLAINTEXT")]
        .map(|(listener, protocol)| case(listener, protocol));
    for pgwake in cases.each_ref().map(|case| start(case, &keys, &[])) {
        println!("{}", judge(pgwake.finish(), 1, &["security.protocol"]).log.lines().last().unwrap());
    }
}

#[test]
fn the_documented_privileges_are_enough_and_each_missing_one_is_named() {
    let mut case = case("SASL", "SASL_PLAINTEXT");
    let name = case.name.clone();
    case.sql(&format!(
        "CREATE ROLE {name} LOGIN REPLICATION PASSWORD 's3cr3t';
        REVOKE ALL ON DATABASE {name} FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC;
        GRANT CONNECT ON DATABASE {name} TO {name};
        GRANT USAGE ON SCHEMA public TO {name};
        GRANT SELECT ON items TO {name};
        CREATE PUBLICATION dbz_publication FOR TABLE items"
    ));
    case.set("database.user", &name).set("database.password", "s3cr3t").set("snapshot.mode", "initial");
    case.set("sasl.mechanism", "PLAIN").set("sasl.jaas.config", jaas("Plain", "least", "least-s3cr3t"));
    let (offsets, id) = (format!("offsets-{name}"), format!("pgwake-{name}-0"));
    for (operations, resource, resource_name, phrase) in [
        (&[Read, Write, Create, DescribeConfigs][..], Topic, &offsets, &offsets),
        (&[Write], TransactionalId, &id, &id),
        (&[Create, DescribeConfigs], Topic, &format!("{name}.*"), &case.topic("items")),
        // The topic exists by now, and only the transaction finds that the right is missing.
        (&[Write], Topic, &format!("{name}.*"), &case.topic("items")),
    ] {
        refused(&case, &[], 1, &[phrase, "grant the principal"]);
        grant("least", operations, resource, resource_name);
    }
    let pgwake = start(&case, &[], &[]);
    pgwake.wait_for_log("streaming from");
    case.sql("INSERT INTO items VALUES (3)");
    pgwake.wait_until("the rows", || count(&case.topic("items")) == 3);
    judge(pgwake.stop(), 0, &[]);
    // This start reads the offset, and the request is served in chunks beside the stream.
    let pgwake = start(&case, &[], &[]);
    case.spawn("snapshot", &["items"]).finish().expect(0, &[]);
    pgwake.wait_until("the rows again", || count(&case.topic("items")) == 6);
    judge(pgwake.stop(), 0, &[]);
}

#[test]
fn a_group_needs_its_topics_and_its_consumer_groups() {
    let mut case = case("SASL", "SASL_PLAINTEXT");
    let name = case.name.clone();
    case.set("group.id", &name).set("exactly.once.source.support", "disabled").set("snapshot.mode", "initial");
    case.set("sasl.mechanism", "PLAIN").set("sasl.jaas.config", jaas("Plain", "member", "member-s3cr3t"));
    let own = format!("{name}-pgwake-");
    judge(start(&case, &[], &["--group"]).finish(), 1, &[&own, "grant the principal"]);
    for topic in [format!("{own}*"), format!("offsets-{name}"), format!("{name}.*")] {
        grant("member", &[Read, Write, Create], Topic, &topic);
    }
    let worker = Worker::alone(&case, &["--group"]);
    worker.wait_for_status(&name, "the remedy", |status| status.to_string().contains("Read on that group"));
    grant("member", &[Read], Group, &format!("{own}*"));
    worker.wait_for_state(&name, "RUNNING");
    worker.process.wait_until("the rows", || count(&case.topic("items")) == 2);
    worker.send(204, &format!("PUT /connectors/{name}/stop"));
    worker.send(200, &format!("DELETE /connectors/{name}/offsets"));
    worker.send(202, &format!("PUT /connectors/{name}/resume"));
    worker.process.wait_until("the rows again", || count(&case.topic("items")) == 4);
    assert!(!worker.get("/connectors?expand=info").to_string().contains("s3cr3t"));
    judge(worker.process.stop(), 0, &[]);
}

#[test]
fn each_client_logs_in_as_its_own_principal() {
    let mut case = case("SASL", "SASL_PLAINTEXT");
    case.set("sasl.mechanism", "PLAIN").set("snapshot.mode", "initial").set("signal.enabled.channels", "kafka");
    for (prefix, user) in [
        ("producer.override.", "writer"),
        ("admin.", "creator"),
        ("consumer.", "reader"),
        ("signal.consumer.", "listener"),
    ] {
        case.set(&format!("{prefix}sasl.jaas.config"), jaas("Plain", user, &format!("{user}-s3cr3t")));
    }
    let name = &case.name;
    let (offsets, tables, signals) = (format!("offsets-{name}"), format!("{name}.*"), format!("{name}-signal"));
    grant("writer", &[Write], TransactionalId, &format!("pgwake-{name}-0"));
    grant("reader", &[Read], Topic, &offsets);
    grant("listener", &[Read], Topic, &signals);
    for topic in [&offsets, &tables] {
        grant("writer", &[Write], Topic, topic);
    }
    for topic in [&offsets, &tables, &signals] {
        grant("creator", &[Create, Describe, DescribeConfigs], Topic, topic);
    }
    let pgwake = start(&case, &[], &[]);
    pgwake.wait_until("the rows", || count(&case.topic("items")) == 2);
    pgwake.wait_for_log("streaming from");
    produce(&signals, name, r#"{"type":"execute-snapshot","data":{"data-collections":["public.items"]}}"#);
    pgwake.wait_until("the rows again", || count(&case.topic("items")) == 4);
    judge(pgwake.stop(), 0, &[]);
}

#[test]
fn a_rotated_password_is_read_again_once_the_broker_asks() {
    let mut case = case("BRIEF", "SASL_PLAINTEXT");
    let file = case.folder.path().join("kafka");
    std::fs::write(&file, "old-s3cr3t").unwrap();
    let password = format!("${{directory:{}:kafka}}", case.folder.path().display());
    case.set("snapshot.mode", "initial").set("sasl.mechanism", "SCRAM-SHA-256");
    let pgwake = start(&case, &[("sasl.jaas.config", &jaas("Scram", "rotor", &password))], &[]);
    pgwake.wait_for_log("streaming from");
    set_password("rotor", "new-s3cr3t");
    pgwake.wait_until("the broker to refuse the old password", || pgwake.log().contains("SASL authentication error"));
    case.sql("INSERT INTO items VALUES (3)");
    wait_for_retry(&pgwake, "check the user and password in sasl.jaas.config");
    std::fs::write(&file, "new-s3cr3t").unwrap();
    pgwake.wait_until("the rows", || count(&case.topic("items")) == 3);
    judge(pgwake.stop(), 0, &[]);
}

#[test]
fn a_group_renews_its_own_clients_after_a_rotation() {
    let mut case = case("BRIEF", "SASL_PLAINTEXT");
    let (name, file) = (case.name.clone(), case.folder.path().join("kafka"));
    std::fs::write(&file, "old-s3cr3t").unwrap();
    let password = format!("${{directory:{}:kafka}}", case.folder.path().display());
    case.set("snapshot.mode", "initial").set("group.id", &name).set("session.timeout.ms", 6000);
    case.set("sasl.mechanism", "SCRAM-SHA-256").set("sasl.jaas.config", jaas("Scram", "spinner", &password));
    let worker = Worker::alone(&case, &["--group"]);
    worker.wait_for_state(&name, "RUNNING");
    set_password("spinner", "new-s3cr3t");
    worker.process.wait_for_log("no longer owns");
    case.sql("INSERT INTO items VALUES (3)");
    std::fs::write(&file, "new-s3cr3t").unwrap();
    worker.process.wait_until("the rows", || count(&case.topic("items")) == 3);
    worker.wait_for_health(200, "ready");
    judge(worker.process.stop(), 0, &[]);
}
