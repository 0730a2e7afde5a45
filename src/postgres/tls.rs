//! TLS towards PostgreSQL, with pgjdbc's default files and its rules for certificates.

use std::net::IpAddr;
use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslMode as Writes, SslVerifyMode, SslVersion};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::config::{Database, KeyStore, SslFactory, SslMode, Store};
use crate::error::{Error, Result, transient};
use crate::stores::{self, Identity, broken};

#[derive(Clone)]
pub struct Tls(SslContext);

/// The store, or else that file of `~/.postgresql` if it exists.
fn or_default(store: &Store, name: &str) -> Store {
    let mut store = store.clone();
    let default = std::env::home_dir().map(|home| home.join(".postgresql").join(name));
    if let Some(path) = default.filter(|path| !store.source.is_given() && path.exists()) {
        store.source.value = path.to_string_lossy().into();
    }
    store
}

fn identity(given: &KeyStore) -> Result<Option<Identity>> {
    let (store, chain) = (or_default(&given.store, "postgresql.pk8"), or_default(&given.chain, "postgresql.crt"));
    let mut keys = KeyStore { store, chain, ..given.clone() };
    if !keys.store.source.is_given() {
        // One PEM file may hold both.
        keys.store = given.chain.clone();
    } else if !given.store.source.is_given() && !keys.chain.source.is_given() {
        return Ok(None);
    }
    stores::identity(&keys).map_err(|error| match given.store.source.is_given() {
        true => error,
        false => error.context(format!("{} is not set", given.store.source.key)),
    })
}

impl Tls {
    pub fn new(database: &Database) -> Result<Self> {
        let is_used = database.ssl_mode != SslMode::Disable;
        let verifies = is_used && database.verifies_authority();
        let trusted = match database.ssl_factory {
            _ if !verifies => None,
            SslFactory::DefaultJava => stores::certificates(&database.trust)?,
            _ => stores::certificates(&or_default(&database.trust, "root.crt"))?,
        };
        let identity = if is_used { identity(&database.keys)? } else { None };
        Self::build(verifies, trusted, identity).map_err(broken)
    }

    fn build(verifies: bool, trusted: Option<Vec<X509>>, identity: Option<Identity>) -> Result<Self, ErrorStack> {
        let mut context = SslContext::builder(SslMethod::tls_client())?;
        context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        context.set_mode(Writes::AUTO_RETRY | Writes::ACCEPT_MOVING_WRITE_BUFFER | Writes::ENABLE_PARTIAL_WRITE);
        context.set_alpn_protos(b"\x0apostgresql")?;
        context.set_verify(if verifies { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
        // In Java any trusted certificate ends a chain, be it a root or not.
        context.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        match trusted {
            Some(trusted) => trusted.into_iter().try_for_each(|one| context.cert_store_mut().add_cert(one))?,
            None if verifies => context.set_default_verify_paths()?,
            None => {}
        }
        if let Some(Identity { key, chain }) = identity {
            let mut chain = chain.into_iter();
            chain.next().map_or(Ok(()), |own| context.set_certificate(&own))?;
            chain.try_for_each(|link| context.add_extra_chain_cert(link))?;
            context.set_private_key(&key)?;
        }
        Ok(Self(context.build()))
    }

    /// Also gives the certificate's hash, for SCRAM's channel binding.
    pub async fn start(
        &self,
        socket: TcpStream,
        host: &str,
        database: &Database,
    ) -> Result<(SslStream<BufReader<TcpStream>>, Option<Vec<u8>>)> {
        let mut ssl = Ssl::new(&self.0).map_err(broken)?;
        if host.parse::<IpAddr>().is_err() {
            ssl.set_hostname(host.trim_end_matches('.')).map_err(broken)?;
        }
        // OpenSSL would make two system calls for each record.
        let mut stream = SslStream::new(ssl, BufReader::with_capacity(64 << 10, socket)).map_err(broken)?;
        let refused = |why: String| -> Error { transient!("the server's certificate {why}").of_credentials() };
        if let Err(error) = Pin::new(&mut stream).connect().await {
            let (verdict, key) = (stream.ssl().verify_result(), &database.trust.source.key);
            if verdict != X509VerifyResult::OK && database.verifies_authority() {
                return Err(refused(format!("is not trusted ({verdict}); check {key}")));
            }
            let hint = if database.direct_tls {
                "database.sslNegotiation=direct needs PostgreSQL 17"
            } else {
                "check database.sslmode"
            };
            return Err(transient!("the TLS handshake failed: {error}; {hint}"));
        }
        let certificate = stream.ssl().peer_certificate().ok_or_else(|| refused("is missing".into()))?;
        let names = names(&certificate);
        if database.ssl_mode == SslMode::VerifyFull && !names.iter().any(|name| covers(name, host)) {
            let remedy = "use such a name in database.hostname, or database.sslmode=verify-ca";
            return Err(refused(format!("is for {names:?}, not for this host name; {remedy}")));
        }
        Ok((stream, end_point(&certificate)))
    }
}

/// The alternative names, and the common name unless one of those is a host name.
fn names(certificate: &X509) -> Vec<String> {
    let alternatives: Vec<_> = certificate.subject_alt_names().into_iter().flatten().collect();
    let mut names: Vec<String> = alternatives.iter().filter_map(|name| Some(name.dnsname()?.into())).collect();
    if names.is_empty() {
        let common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).last();
        names.extend(common.map(|entry| String::from_utf8_lossy(entry.data().as_slice()).into()));
    }
    let address = |bytes: &[u8]| {
        <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    };
    names.extend(alternatives.iter().filter_map(|name| Some(address(name.ipaddress()?)?.to_string())));
    names
}

/// A wildcard stands for the whole first label of a host name.
fn covers(name: &str, host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        return name.parse() == Ok(address);
    }
    let host = host.trim_end_matches('.');
    match name.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => name.eq_ignore_ascii_case(host),
    }
}

fn end_point(certificate: &X509) -> Option<Vec<u8>> {
    let digest = match certificate.signature_algorithm().object().nid().signature_algorithms()?.digest {
        Nid::MD5 | Nid::SHA1 => MessageDigest::sha256(),
        other => MessageDigest::from_nid(other)?,
    };
    Some(certificate.digest(digest).ok()?.to_vec())
}

#[test]
fn a_wildcard_covers_one_label_and_no_address() {
    assert!(covers("*.db.test", "A.DB.test.") && covers("::1", "0:0:0:0:0:0:0:1"));
    for (name, host) in
        [("*.db.test", "db.test"), ("*.db.test", "a.b.db.test"), ("*.0.0.1", "127.0.0.1"), ("a*.test", "ab.test")]
    {
        assert!(!covers(name, host), "{name} {host}");
    }
}
