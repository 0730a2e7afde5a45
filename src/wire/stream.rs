//! The frames of a replication connection, around pgoutput's messages.

use bytes::BufMut;

use super::{EPOCH_2000, Malformed, Reader};
use crate::model::Lsn;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Data { lsn: Lsn, sent_at: i64, message: &'a [u8] },
    Keepalive { lsn: Lsn, wants_reply: bool },
}

/// The tag and whole length of the backend message at the front, once its header has arrived.
#[inline]
pub fn header(bytes: &[u8]) -> Result<Option<(u8, usize)>, Malformed> {
    let Some(&[tag, ref length @ ..]) = bytes.first_chunk::<5>() else { return Ok(None) };
    match u32::from_be_bytes(*length) {
        length @ 4..=0x4000_1000 => Ok(Some((tag, length as usize + 1))),
        _ => Err(Malformed),
    }
}

/// The CopyData frame at the front, and its length.
#[inline]
pub fn frame(bytes: &[u8]) -> Result<(Frame<'_>, usize), Malformed> {
    let Some((b'd', length)) = header(bytes)? else { return Err(Malformed) };
    let mut reader = Reader::new(bytes.get(5..length).ok_or(Malformed)?);
    let (kind, lsn) = (reader.u8()?, reader.lsn()?);
    let frame = match kind {
        b'w' => {
            reader.lsn()?;
            Frame::Data { lsn, sent_at: reader.time()?, message: reader.rest() }
        }
        b'k' => {
            reader.time()?;
            Frame::Keepalive { lsn, wants_reply: reader.u8()? != 0 }
        }
        _ => return Err(Malformed),
    };
    Ok((frame, length))
}

/// Appends a [`Frame::Data`].
#[inline]
pub fn put_data(out: &mut impl BufMut, lsn: Lsn, sent_at: i64, message: &[u8]) {
    let mut header = [0; 30];
    header[0] = b'd';
    header[1..5].copy_from_slice(&(29 + message.len() as u32).to_be_bytes());
    header[5] = b'w';
    header[6..14].copy_from_slice(&lsn.0.to_be_bytes());
    header[22..].copy_from_slice(&(sent_at - EPOCH_2000).to_be_bytes());
    out.put_slice(&header);
    out.put_slice(message);
}

pub fn put_keepalive(out: &mut impl BufMut, lsn: Lsn) {
    out.put_slice(b"d\0\0\0\x16k");
    out.put_u64(lsn.0);
    out.put_slice(&[0; 9]);
}

/// A standby status update that confirms everything before `lsn`.
pub fn status(lsn: Lsn, now: i64, wants_reply: bool) -> Vec<u8> {
    let mut out = b"d\0\0\0\x26r".to_vec();
    for value in [lsn.0, lsn.0, lsn.0, (now - EPOCH_2000) as u64] {
        out.extend(value.to_be_bytes());
    }
    out.push(wants_reply.into());
    out
}
