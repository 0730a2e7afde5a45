//! Each run opens SQL connections and a replication connection, and pg_hba.conf judges them all.

use super::pki::{KEY_PASSWORD, STORE_PASSWORD, path, text};
use super::{ITEMS, Keys, judge, start, wait_for_retry};
use crate::support::server::{Server, free_port};
use crate::support::{Case, env};

const USER: &str = "database.user";
const MODE: &str = "database.sslmode";
const ROOT: &str = "database.sslrootcert";
const CERT: &str = "database.sslcert";
const KEY: &str = "database.sslkey";

/// A server with TLS, whose roles are named for how it admits them.
fn secured() -> (Case, Server) {
    let server = Server::init();
    for name in ["server.crt", "server.key", "root.crt"] {
        server.write(&format!("data/{name}"), &text(name));
    }
    let rules = [
        &format!("host all,replication {} 127.0.0.1/32 scram-sha-256", env("PGUSER")),
        "hostssl all encrypted 127.0.0.1/32 scram-sha-256",
        "hostnossl all unencrypted 127.0.0.1/32 scram-sha-256",
        "host all either 127.0.0.1/32 scram-sha-256",
        "host all hashed 127.0.0.1/32 md5",
        "host all clear 127.0.0.1/32 password",
        "host all trusted 127.0.0.1/32 trust",
        "hostssl all cdc 127.0.0.1/32 cert\n",
    ];
    server.write("data/pg_hba.conf", &rules.join("\n"));
    server.configure("ssl = on\nssl_ca_file = 'root.crt'\nfsync = off");
    server.start();
    let case = Case::on(server.port, ITEMS).with(&[(USER, "either"), ("database.password", "pässword s3cr3t")]);
    for role in ["encrypted", "unencrypted", "either", "hashed", "clear", "trusted", "cdc"] {
        let hash = if role == "hashed" { "md5" } else { "scram-sha-256" };
        case.sql(&format!(
            "SET password_encryption = '{hash}'; CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'pässword s3cr3t'"
        ));
    }
    (case, server)
}

#[track_caller]
fn run(case: &Case, keys: Keys<'_>, code: i32, phrases: &[&str]) -> String {
    let pgwake = start(case, &[keys, &[("snapshot.mode", "initial_only")]].concat(), &["--stdout"]);
    judge(pgwake.finish(), code, phrases).stdout
}

#[track_caller]
fn reads(case: &Case, keys: Keys<'_>) {
    assert_eq!(run(case, keys, 0, &[]).lines().count(), 2);
}

#[test]
fn each_sslmode_encrypts_and_falls_back_as_in_pgjdbc() {
    let (case, _server) = secured();
    for (mode, with_tls, without) in [
        ("disable", false, true),
        ("allow", true, true),
        ("prefer", true, true),
        ("require", true, false),
        ("verify-ca", true, false),
        ("verify-full", true, false),
    ] {
        for (user, is_admitted) in [("encrypted", with_tls), ("unencrypted", without)] {
            let keys = [(MODE, mode), (USER, user), (ROOT, path("root.crt"))];
            if is_admitted { reads(&case, &keys) } else { drop(run(&case, &keys, 1, &["pg_hba.conf", MODE])) }
        }
    }
    // Where both are admitted, prefer encrypts and allow does not.
    let bound = ("database.channelBinding", "require");
    reads(&case, &[bound]);
    run(&case, &[bound, (MODE, "allow")], 1, &["without TLS"]);
    // A wrong password is not sent a second time, in the clear.
    let log = start(&case, &[(USER, "clear"), ("database.password", "wrong-s3cr3t")], &["--stdout"]).finish();
    assert!(!judge(log, 1, &["database.password"]).log.contains("without TLS"));

    let plain = Case::new(ITEMS);
    for keys in [(MODE, "require"), ("database.ssl", "true"), ("driver.sslmode", "verify-ca")] {
        run(&plain, &[keys], 1, &["does not offer TLS", MODE]);
    }
    let direct = [(MODE, "require"), ("database.sslnegotiation", "direct")];
    if case.version() >= 17 { reads(&case, &direct) } else { drop(run(&case, &direct, 1, &["needs PostgreSQL 17"])) }
}

#[test]
fn a_wrong_authority_or_host_name_is_refused() {
    let (case, _server) = secured();
    let (by_name, full) = (("database.hostname", "localhost"), (MODE, "verify-full"));
    for mode in [(MODE, "verify-ca"), full] {
        run(&case, &[mode, (ROOT, path("rogue.crt"))], 1, &["is not trusted", ROOT]);
        run(&case, &[mode], 1, &["is not trusted", ROOT]);
    }
    run(&case, &[full, by_name, (ROOT, path("root.crt"))], 1, &["not for this host name", "127.0.0.1"]);
    run(&case, &[full, (ROOT, path("absent"))], 2, &[ROOT, "cannot be read"]);
    reads(&case, &[(MODE, "verify-ca"), by_name, (ROOT, path("root.der"))]);
    reads(&case, &[full, (ROOT, path("middle.crt"))]);
    reads(&case, &[(MODE, "require"), by_name, (ROOT, path("rogue.crt"))]);

    let lax = ("database.sslfactory", "org.postgresql.ssl.NonValidatingFactory");
    reads(&case, &[full, lax]);
    run(&case, &[full, lax, by_name], 1, &["not for this host name"]);
    run(&case, &[("database.sslfactory", "org.postgresql.ssl.DefaultJavaSSLFactory")], 1, &["is not trusted"]);
}

#[test]
fn a_client_certificate_comes_in_every_format() {
    let (case, _server) = secured();
    let case = case.with(&[(USER, "cdc"), ("database.password", ""), (MODE, "require")]);
    let (certificate, password) = ((CERT, path("client.crt")), "database.sslpassword");
    for key in ["client.key", "client.pk8", "locked.key", "locked-rsa.key", "locked.pk8"] {
        reads(&case, &[certificate, (KEY, path(key)), (password, KEY_PASSWORD)]);
    }
    for bundle in ["client.p12", "java-client-legacy.p12"] {
        reads(&case, &[(KEY, path(bundle)), (password, STORE_PASSWORD)]);
    }
    reads(&case, &[(CERT, path("client.pem"))]);

    run(&case, &[], 1, &["certificate", CERT]);
    run(&case, &[(KEY, path("stranger.pem"))], 1, &[CERT]);
    run(&case, &[certificate], 2, &[KEY]);
    run(&case, &[certificate, (KEY, path("renewed.key"))], 2, &[KEY, CERT]);
    for key in ["locked.key", "locked.pk8", "client.p12"] {
        run(&case, &[certificate, (KEY, path(key)), (password, "wrong-s3cr3t")], 2, &[KEY, password]);
    }

    let home = case.folder.path().join(".postgresql");
    std::fs::create_dir(&home).unwrap();
    for (from, to) in [("root.crt", "root.crt"), ("client.crt", "postgresql.crt"), ("client.pk8", "postgresql.pk8")] {
        std::fs::copy(path(from), home.join(to)).unwrap();
    }
    reads(&case, &[(MODE, "verify-full")]);
}

#[test]
fn each_method_logs_in_unless_a_setting_rules_it_out() {
    let (case, _server) = secured();
    let (required, binding) = ("database.requireAuth", "driver.channelBinding");
    for (user, method) in [("either", "scram-sha-256"), ("hashed", "md5"), ("clear", "password"), ("trusted", "none")] {
        let user = (USER, user);
        reads(&case, &[user, (required, method), (binding, "disable")]);
        run(&case, &[user, (required, &format!("!{method}"))], 1, &[method, required]);
        if method != "none" {
            run(&case, &[user, ("database.password", "wrong-s3cr3t")], 1, &["28P01", "database.password"]);
            run(&case, &[user, ("database.password", "")], 1, &["set database.password"]);
        }
        if method != "scram-sha-256" {
            run(&case, &[user, (binding, "require")], 1, &[method, "channelBinding"]);
        }
    }
    case.sql("CREATE ROLE nobody");
    run(&case, &[("database.options", "-c role=nobody")], 1, &["may not read public.items"]);
}

#[test]
fn of_several_hosts_the_kind_asked_for_is_used() {
    let (case, primary) = secured();
    let standby = primary.standby("");
    let list = |ports: &[u16]| ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(", ");
    let (hosts, target) = ("database.hostname", "database.targetServerType");
    let (standby_first, primary_first) =
        (list(&[free_port(), standby.port, primary.port]), list(&[primary.port, standby.port]));
    let case = case.with(&[(MODE, "verify-full"), (ROOT, path("root.crt"))]);
    reads(&case, &[(hosts, &standby_first)]);
    reads(&case, &[(hosts, &standby_first), (target, "primary")]);
    reads(&case, &[(hosts, &primary_first), (target, "any")]);
    reads(&case, &[(target, "preferSecondary")]);
    run(&case, &[(target, "secondary")], 1, &["is a primary", target]);
    run(&case, &[(hosts, &list(&[standby.port])), (target, "master")], 1, &["is a standby", target]);
    // This command tells a standby by name, whether or not the version can decode on one.
    for (hosts_given, kind) in
        [(&standby_first, "any"), (&primary_first, "secondary"), (&primary_first, "preferSecondary")]
    {
        let settings = [format!("--set={hosts}={hosts_given}"), format!("--set={target}={kind}")];
        case.spawn("snapshot", &["items", &settings[0], &settings[1]]).finish().expect(1, &["a standby cannot"]);
    }
}

fn disconnect(case: &Case, user: &str) {
    case.sql(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{user}'"));
}

#[test]
fn a_rotated_password_is_read_again_and_a_half_done_rotation_is_retried() {
    let case = Case::new(ITEMS);
    let (role, file) = (&case.name, case.folder.path().join("secrets.properties"));
    case.sql(&format!("CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'old-s3cr3t'"));
    std::fs::write(&file, "password=old-s3cr3t").unwrap();
    let pgwake =
        start(&case, &[(USER, role), ("database.password", &format!("${{file:{}:password}}", file.display()))], &[]);
    case.sync(&pgwake);
    case.sql(&format!("ALTER ROLE {role} PASSWORD 'new-s3cr3t'"));
    disconnect(&case, role);
    case.sql("INSERT INTO items VALUES (3)");
    wait_for_retry(&pgwake, "28P01");
    std::fs::write(&file, "password=new-s3cr3t").unwrap();
    case.sync(&pgwake);
    assert_eq!(case.operations("items"), "rrc");
    judge(pgwake.stop(), 0, &[]);
}

#[test]
fn renewed_certificates_are_read_again_and_a_half_done_renewal_is_retried() {
    let (case, _server) = secured();
    let [certificate, key] = ["tls.crt", "tls.key"].map(|name| case.folder.path().join(name).display().to_string());
    let install = |from: &str, to: &str| std::fs::copy(path(from), to).unwrap();
    install("client.crt", &certificate);
    install("client.key", &key);
    let pgwake = start(
        &case,
        &[(USER, "cdc"), (MODE, "verify-full"), (ROOT, path("root.crt")), (CERT, &certificate), (KEY, &key)],
        &[],
    );
    case.sync(&pgwake);
    let serials = || case.sql("SELECT DISTINCT client_serial FROM pg_stat_ssl WHERE client_serial IS NOT NULL");
    let before = serials();
    install("renewed.key", &key);
    disconnect(&case, "cdc");
    // More than fits a TLS record, or the buffers on the way.
    case.sql("ALTER TABLE items ADD body text; INSERT INTO items VALUES (3, repeat('x', 500000))");
    wait_for_retry(&pgwake, KEY);
    install("renewed.crt", &certificate);
    case.sync(&pgwake);
    assert_eq!(case.operations("items"), "rrc");
    assert!(serials().len() == 1 && serials() != before);
    judge(pgwake.stop(), 0, &[]);
}
