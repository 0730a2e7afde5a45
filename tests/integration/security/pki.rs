//! Certificates and stores, made once by OpenSSL and by Java's keytool.
//!
//! `root` signs `middle`, which signs `server` (for 127.0.0.1, not localhost) and `client` and `renewed` (for the
//! user `cdc`). `rogue` signs `stranger`, which has the client's name.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::stack::Stack;
use openssl::symm::Cipher;
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

pub const STORE_PASSWORD: &str = "store-s3cr3t";
pub const KEY_PASSWORD: &str = "key-s3cr3t";

struct Party {
    key: PKey<Private>,
    certificate: X509,
}

fn party(name: &str, issuer: Option<&Party>) -> Result<Party, openssl::error::ErrorStack> {
    let key = match name {
        "cdc" => PKey::from_rsa(Rsa::generate(2048)?)?,
        _ => PKey::from_ec_key(EcKey::generate(EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?.as_ref())?)?,
    };
    let (mut subject, mut new) = (X509Name::builder()?, X509::builder()?);
    subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
    let subject = subject.build();
    new.set_version(2)?;
    new.set_serial_number(BigNum::from_u32(rand::random())?.to_asn1_integer()?.as_ref())?;
    new.set_subject_name(&subject)?;
    new.set_issuer_name(issuer.map_or(&subject, |issuer| issuer.certificate.subject_name()))?;
    new.set_not_before(Asn1Time::from_unix(1_600_000_000)?.as_ref())?;
    new.set_not_after(Asn1Time::days_from_now(2)?.as_ref())?;
    new.set_pubkey(&key)?;
    match name {
        "cdc" => {}
        "server" => {
            new.append_extension(SubjectAlternativeName::new().ip("127.0.0.1").build(&new.x509v3_context(None, None))?)?
        }
        _ => new.append_extension(BasicConstraints::new().critical().ca().build()?)?,
    }
    new.sign(issuer.map_or(&key, |issuer| &issuer.key), MessageDigest::sha256())?;
    Ok(Party { key, certificate: new.build() })
}

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| make().unwrap());

fn make() -> Result<PathBuf, Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?.keep();
    let write = |name: &str, bytes: Vec<u8>| std::fs::write(folder.join(name), bytes);
    let (root, rogue) = (party("root", None)?, party("rogue", None)?);
    let middle = party("middle", Some(&root))?;
    let (server, client) = (party("server", Some(&middle))?, party("cdc", Some(&middle))?);
    let (renewed, stranger) = (party("cdc", Some(&middle))?, party("cdc", Some(&rogue))?);
    for (name, authority) in [("root", &root), ("middle", &middle), ("rogue", &rogue)] {
        write(&format!("{name}.crt"), authority.certificate.to_pem()?)?;
    }
    write("root.der", root.certificate.to_der()?)?;
    for (name, own, issuer) in [
        ("server", &server, &middle),
        ("client", &client, &middle),
        ("renewed", &renewed, &middle),
        ("stranger", &stranger, &rogue),
    ] {
        let chain = [own.certificate.to_pem()?, issuer.certificate.to_pem()?].concat();
        let key = own.key.private_key_to_pem_pkcs8()?;
        write(&format!("{name}.pem"), [&key[..], &chain].concat())?;
        write(&format!("{name}.crt"), chain)?;
        write(&format!("{name}.key"), key)?;
    }
    let (key, cipher, password) = (&client.key, Cipher::aes_256_cbc(), KEY_PASSWORD.as_bytes());
    write("client.pk8", key.private_key_to_pkcs8()?)?;
    write("locked.pk8", key.private_key_to_pkcs8_passphrase(cipher, password)?)?;
    write("locked.key", key.private_key_to_pem_pkcs8_passphrase(cipher, password)?)?;
    write("locked-rsa.key", key.rsa()?.private_key_to_pem_passphrase(cipher, password)?)?;
    // With a certificate that is no part of the chain, as a store has that also serves as the trust store.
    let mut others = Stack::new()?;
    [&rogue, &middle].into_iter().try_for_each(|other| others.push(other.certificate.clone()))?;
    let bundle =
        Pkcs12::builder().name("user").pkey(key).cert(&client.certificate).ca(others).build2(STORE_PASSWORD)?;
    write("client.p12", bundle.to_der()?)?;
    Ok(folder)
}

static JAVA: LazyLock<()> = LazyLock::new(|| {
    let trust = format!("-importcert -alias root -file root.crt -storepass {STORE_PASSWORD} -keystore");
    let keys = format!(
        "-importkeystore -srckeystore client.p12 -srcalias user -srcstorepass {STORE_PASSWORD} -deststorepass {STORE_PASSWORD} -destkeystore"
    );
    let open = "-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE";
    for arguments in [
        format!("{trust} java-trust.jks -storetype JKS"),
        format!("{trust} java-trust.p12 -storetype PKCS12"),
        format!("{trust} java-trust-open.p12 -storetype PKCS12 {open}"),
        format!("{keys} java-client.jks -deststoretype JKS -destkeypass {KEY_PASSWORD}"),
        // As Java 8 wrote them, with RC2 and triple DES.
        format!("{keys} java-client-legacy.p12 -deststoretype PKCS12 -J-Dkeystore.pkcs12.legacy"),
    ] {
        let mut keytool = Command::new("keytool");
        keytool.args(arguments.split(' ')).args(["-noprompt", "-J-XX:TieredStopAtLevel=1"]).current_dir(&*FOLDER);
        let output = keytool.output().expect("keytool is installed with Java");
        assert!(output.status.success(), "{arguments}: {output:?}");
    }
});

pub fn path(name: &str) -> &'static str {
    if name.starts_with("java-") {
        LazyLock::force(&JAVA);
    }
    FOLDER.join(name).to_str().unwrap().to_string().leak()
}

pub fn text(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}
