//! Java's JKS format: a list of entries, and a SHA-1 of the password and that list.

use bytes::Buf;
use openssl::pkey::PKey;
use openssl::sha::sha1;
use openssl::x509::X509;

use super::{Contents, Fault};

pub const MAGIC: &[u8] = &[0xfe, 0xed, 0xfe, 0xed];
const DIGEST: usize = 20;

struct Entry<'a> {
    sealed_key: Option<&'a [u8]>,
    chain: Vec<X509>,
}

/// Without `key_passwords`, the certificates that Java would trust. With them, the first key that one opens.
pub fn read(bytes: &[u8], password: &str, key_passwords: Option<&[&str]>) -> Result<Contents, Fault> {
    let (body, digest) = bytes.split_last_chunk::<DIGEST>().ok_or(Fault::Format)?;
    let entries = entries(body).ok_or(Fault::Format)?;
    // The password only guards the store's integrity, and Java too reads it without one.
    if !password.is_empty() && sha1(&[&utf16(password), &b"Mighty Aphrodite"[..], body].concat()) != *digest {
        return Err(Fault::StorePassword);
    }
    let Some(passwords) = key_passwords.filter(|_| entries.iter().any(|entry| entry.sealed_key.is_some())) else {
        let certificates = entries.into_iter().filter_map(|entry| entry.chain.into_iter().next()).collect();
        return Ok(Contents { key: None, certificates });
    };
    let open = |entry: Entry<'_>| {
        let plain = passwords.iter().find_map(|password| unseal(entry.sealed_key?, &utf16(password)))?;
        Some(Contents { key: Some(PKey::private_key_from_pkcs8(&plain).ok()?), certificates: entry.chain })
    };
    entries.into_iter().find_map(open).ok_or(Fault::KeyPassword)
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// Bytes that follow their count, which takes `width` bytes.
fn counted<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = rest.try_get_uint(width).ok()?;
    rest.split_off(..usize::try_from(length).ok()?)
}

fn entries(body: &[u8]) -> Option<Vec<Entry<'_>>> {
    let rest = &mut body.strip_prefix(MAGIC)?;
    let version = rest.try_get_u32().ok().filter(|version| [1, 2].contains(version))?;
    let mut entries = Vec::new();
    for _ in 0..rest.try_get_u32().ok()? {
        let (tag, _alias, _date) = (rest.try_get_u32().ok()?, counted(rest, 2)?, rest.try_get_u64().ok()?);
        let (sealed_key, count) = match tag {
            1 => (Some(counted(rest, 4)?), rest.try_get_u32().ok()?),
            2 => (None, 1),
            _ => return None,
        };
        let mut chain = Vec::new();
        for _ in 0..count {
            let _kind = if version == 2 { counted(rest, 2)? } else { &[] };
            chain.push(X509::from_der(counted(rest, 4)?).ok()?);
        }
        entries.push(Entry { sealed_key, chain });
    }
    Some(entries)
}

/// The content of the next DER element.
fn element<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    match *rest.split_off(..2)? {
        [_, length @ ..=0x7f] => rest.split_off(..length.into()),
        [_, width @ 0x81..=0x84] => counted(rest, (width - 0x80).into()),
        _ => None,
    }
}

/// After its algorithm's name, a sealed key has a salt, the key XORed with a chain of hashes, and a check.
fn unseal(mut sealed: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let parts = &mut element(&mut sealed)?;
    let (_algorithm, data) = (element(parts)?, element(parts)?);
    let (salt, rest) = data.split_first_chunk::<DIGEST>()?;
    let (cipher, check) = rest.split_last_chunk::<DIGEST>()?;
    let pads = std::iter::successors(Some(*salt), |last| Some(sha1(&[password, last].concat())));
    let plain: Vec<_> = cipher.iter().zip(pads.skip(1).flatten()).map(|(byte, pad)| byte ^ pad).collect();
    (sha1(&[password, &plain].concat()) == *check).then_some(plain)
}
