//! One OpenSSL set-up for SQL and replication connections.

use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{ConnectConfiguration, SslConnector, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use secrecy::ExposeSecret;

use crate::config::{Database, SslMode};
use crate::error::{Error, Result, fatal, misconfigured};

#[derive(Clone)]
pub struct Tls {
    connector: SslConnector,
    verify_host: bool,
}

fn broken(error: openssl::error::ErrorStack) -> Error {
    fatal!("TLS could not be set up: {error}")
}

fn read(key: &str, path: &str) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| misconfigured!("{key}: {path} cannot be read: {error}"))
}

fn certificates(key: &str, path: &str) -> Result<Vec<X509>> {
    let bytes = read(key, path)?;
    let found = X509::stack_from_pem(&bytes)
        .ok()
        .filter(|all| !all.is_empty())
        .or_else(|| Some(vec![X509::from_der(&bytes).ok()?]));
    found.ok_or_else(|| misconfigured!("{key}: {path} holds no certificate in PEM or DER"))
}

impl Tls {
    pub fn new(database: &Database) -> Result<Self> {
        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(broken)?;
        if !matches!(database.ssl_mode, SslMode::VerifyCa | SslMode::VerifyFull) {
            builder.set_verify(SslVerifyMode::NONE);
        } else if let Some(path) = &database.ssl_root_cert {
            let mut store = X509StoreBuilder::new().map_err(broken)?;
            certificates("database.sslrootcert", path)?
                .into_iter()
                .try_for_each(|root| store.add_cert(root))
                .map_err(broken)?;
            builder.set_cert_store(store.build());
        }
        let mut chain =
            database.ssl_cert.as_ref().map_or(Ok(Vec::new()), |path| certificates("database.sslcert", path))?;
        if let Some(path) = &database.ssl_key {
            let bytes = read("database.sslkey", path)?;
            let password = database.ssl_password.as_ref().map_or("", |password| password.expose_secret());
            let bundle = || {
                let bundle = Pkcs12::from_der(&bytes).ok()?.parse2(password).ok()?;
                chain = bundle.cert.into_iter().chain(bundle.ca.into_iter().flatten()).collect();
                bundle.pkey
            };
            let key = PKey::private_key_from_pem_passphrase(&bytes, password.as_bytes())
                .or_else(|_| PKey::private_key_from_der(&bytes))
                .or_else(|_| PKey::private_key_from_pkcs8_passphrase(&bytes, password.as_bytes()))
                .ok()
                .or_else(bundle)
                .ok_or_else(|| misconfigured!("database.sslkey: {path} is no key in PEM, DER or PKCS#12, or database.sslpassword does not open it"))?;
            let (first, rest) = chain
                .split_first()
                .ok_or_else(|| misconfigured!("database.sslcert: a certificate is required beside database.sslkey"))?;
            builder.set_certificate(first).map_err(broken)?;
            rest.iter().try_for_each(|link| builder.add_extra_chain_cert(link.clone())).map_err(broken)?;
            builder
                .set_private_key(&key)
                .map_err(|_| misconfigured!("database.sslkey: the key does not belong to the certificate"))?;
        } else if !chain.is_empty() {
            return Err(misconfigured!("database.sslkey: a key is required beside database.sslcert"));
        }
        Ok(Self { connector: builder.build(), verify_host: database.ssl_mode == SslMode::VerifyFull })
    }

    pub fn configure(&self) -> Result<ConnectConfiguration> {
        Ok(self.connector.configure().map_err(broken)?.verify_hostname(self.verify_host))
    }
}
