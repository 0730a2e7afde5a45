//! Java's `ssl.*` settings. Files are only named here; `stores` opens them.

use super::layers::{Layers, Setting};
use super::reader::{Decl, decl, split_list};

pub(super) const TLS: &[Decl] = &[
    decl("ssl.truststore.location", "", "A file of trusted certificates; without it, the system's."),
    decl("ssl.truststore.password", "", "Its password. JKS needs none, and PEM has none."),
    decl("ssl.truststore.type", "JKS", "`JKS`, `PKCS12` or `PEM`. The file's content decides among these."),
    decl("ssl.truststore.certificates", "", "The trusted certificates themselves, in PEM."),
    decl("ssl.keystore.location", "", "A file with the client's key and certificate."),
    decl("ssl.keystore.password", "", "Its password."),
    decl("ssl.keystore.type", "JKS", "As `ssl.truststore.type`."),
    decl("ssl.keystore.key", "", "The client's key itself, in PEM."),
    decl("ssl.keystore.certificate.chain", "", "That key's certificates, in PEM."),
    decl("ssl.key.password", "", "The key's password, if not the store's."),
    decl("ssl.endpoint.identification.algorithm", "https", "Empty, or `none`, to accept a certificate for any host."),
    decl("ssl.enabled.protocols", "TLSv1.2,TLSv1.3", "`TLSv1.3` alone rules out TLS 1.2. TLS 1.3 stays on."),
    decl("ssl.protocol", "TLSv1.3", "A lower version draws a warning, since TLS 1.3 stays on."),
];

/// Certificates or a key, in a file or in the configuration itself.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Store {
    pub source: Setting,
    pub is_inline: bool,
    pub password: Setting,
}

impl Store {
    pub(super) fn file(source: Setting, password: Setting) -> Self {
        Self { source, is_inline: false, password }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct KeyStore {
    pub store: Store,
    pub key_password: Setting,
    /// The key's certificates, if they stand apart from it.
    pub chain: Store,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct TlsSettings {
    /// If it is not given, the system's authorities are trusted.
    pub trust: Store,
    pub keys: KeyStore,
    pub verify_host: bool,
    /// The key that turns `verify_host` off.
    verify_host_key: String,
    pub only_tls13: bool,
}

impl TlsSettings {
    pub(super) fn read(layers: &Layers<'_>) -> Self {
        layers.refuse_classes(&["ssl.engine.factory.class"], "give the stores as files or in PEM");
        let store = |name: &str, inline: &str| {
            let kind = layers.get(&format!("ssl.{name}.type"));
            if !["", "JKS", "PKCS12", "PEM"].contains(&&*kind.value.to_uppercase()) {
                layers.refuse(&kind, "must be JKS, PKCS12 or PEM; keytool -importkeystore converts a store");
            }
            let (location, inline) = (format!("ssl.{name}.location"), format!("ssl.{name}.{inline}"));
            let is_inline = layers.prefers(&location, &inline);
            let source = layers.get(if is_inline { &inline } else { &location });
            Store { source, is_inline, password: layers.get(&format!("ssl.{name}.password")) }
        };
        let chain = layers.get("ssl.keystore.certificate.chain");
        let keys = KeyStore {
            store: store("keystore", "key"),
            key_password: layers.get("ssl.key.password"),
            chain: Store { source: chain, is_inline: true, password: Setting::default() },
        };
        if keys.chain.source.is_given() && !keys.store.source.is_given() {
            layers
                .refuse(&layers.get("ssl.keystore.key"), format!("a key is required beside {}", keys.chain.source.key));
        }
        const ALGORITHM: &str = "ssl.endpoint.identification.algorithm";
        let algorithm = layers.given(ALGORITHM).map_or("https".into(), |setting| setting.value.to_lowercase());
        if !["https", "none", ""].contains(&&*algorithm) {
            layers.refuse(&layers.get(ALGORITHM), "must be https, or empty to accept a certificate for any host");
        }
        Self {
            trust: store("truststore", "certificates"),
            keys,
            verify_host: algorithm == "https",
            verify_host_key: layers.get(ALGORITHM).key,
            only_tls13: only_tls13(layers),
        }
    }

    /// For a server's certificate that fails the checks.
    pub fn trust_remedy(&self) -> String {
        let host = format!(", and be for this host name unless {} is empty", self.verify_host_key);
        let host = if self.verify_host { &*host } else { "" };
        format!("its certificate must be in date and come from an authority in {}{host}", self.trust.source.key)
    }

    /// For a server that rejects the client's certificate, or misses one.
    pub fn keys_remedy(&self) -> String {
        format!("{} must hold a valid certificate that the server trusts", self.keys.store.source.key)
    }
}

fn only_tls13(layers: &Layers<'_>) -> bool {
    const STAYS: &str = "cannot turn TLS 1.3 off; it is used where the server offers it, and TLS 1.2 elsewhere";
    let (newest, enabled) = (layers.get("ssl.protocol"), layers.get("ssl.enabled.protocols"));
    if !["", "tls", "tlsv1.3"].contains(&&*newest.value.to_lowercase()) {
        layers.warn(&newest, STAYS);
    }
    let versions = split_list(&enabled.value.to_lowercase(), ',');
    let has = |version: &str| versions.is_empty() || versions.iter().any(|listed| listed == version);
    match (has("tlsv1.2"), has("tlsv1.3")) {
        (false, false) => layers.refuse(&enabled, "must list TLSv1.2 or TLSv1.3"),
        (true, false) => layers.warn(&enabled, STAYS),
        _ => {}
    }
    !has("tlsv1.2")
}
