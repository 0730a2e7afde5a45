//! Version 1 of the logical replication protocol, with values as text.

use super::{Malformed, Reader};
use crate::model::{Lsn, Oid, Span, TableName, Transaction};

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    Begin(Transaction),
    Commit {
        end: Lsn,
    },
    Origin {
        name: String,
        lsn: Lsn,
    },
    Relation(Relation),
    /// A type that is not built in. For a domain the name is that of the type beneath it.
    Type(Oid, TableName),
    /// An insert, update or delete. Its rows are in the caller's [`Tuples`].
    Change(Oid, Operation),
    Truncate(Vec<Oid>),
    Logical {
        transactional: bool,
        lsn: Lsn,
        prefix: String,
        content: &'a [u8],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update { has_old: bool },
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub oid: Oid,
    pub name: TableName,
    /// `pg_class.relreplident`.
    pub identity: u8,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelationColumn {
    pub name: String,
    pub in_identity: bool,
    pub type_oid: Oid,
    pub modifier: i32,
}

/// Where the columns of a change lie in its message. Reused from change to change.
#[derive(Debug, Default)]
pub struct Tuples {
    pub old: Vec<Span>,
    pub new: Vec<Span>,
}

/// Where the transaction ends, if this is its Commit message.
#[inline]
pub fn commit_end(message: &[u8]) -> Option<Lsn> {
    Some(Lsn(u64::from_be_bytes(*message.strip_prefix(b"C")?.get(9..)?.first_chunk()?)))
}

/// The same for a logical message that is in no transaction.
#[inline]
pub fn lone_message_end(message: &[u8]) -> Option<Lsn> {
    Some(Lsn(u64::from_be_bytes(*message.strip_prefix(b"M\0")?.first_chunk()?)))
}

/// The table, if this is a Relation message.
#[inline]
pub fn described(message: &[u8]) -> Option<Oid> {
    Some(Oid::from_be_bytes(*message.strip_prefix(b"R")?.first_chunk()?))
}

pub fn parse<'a>(bytes: &'a [u8], tuples: &mut Tuples) -> Result<Message<'a>, Malformed> {
    let mut reader = Reader::new(bytes);
    let r = &mut reader;
    Ok(match r.u8()? {
        b'B' => Message::Begin(Transaction { commit: r.lsn()?, time: r.time()?, xid: r.u32()? }),
        b'C' => {
            r.take(9)?;
            Message::Commit { end: r.lsn()? }
        }
        b'O' => Message::Origin { lsn: r.lsn()?, name: r.string()? },
        b'R' => Message::Relation(relation(r)?),
        b'Y' => Message::Type(r.u32()?, TableName { schema: r.string()?, table: r.string()? }),
        tag @ (b'I' | b'U' | b'D') => {
            let oid = r.u32()?;
            tuples.old.clear();
            tuples.new.clear();
            let has_old = matches!(r.rest().first(), Some(b'K' | b'O'));
            if has_old {
                tuple(r, &mut tuples.old)?;
            }
            if tag != b'D' {
                tuple(r, &mut tuples.new)?;
            }
            let operation = match (tag, has_old) {
                (b'I', false) => Operation::Insert,
                (b'U', _) => Operation::Update { has_old },
                (b'D', true) => Operation::Delete,
                _ => return Err(Malformed),
            };
            Message::Change(oid, operation)
        }
        b'T' => {
            let count = r.u32()?;
            r.u8()?;
            Message::Truncate((0..count).map(|_| r.u32()).collect::<Result<_, _>>()?)
        }
        b'M' => Message::Logical {
            transactional: r.u8()? & 1 == 1,
            lsn: r.lsn()?,
            prefix: r.string()?,
            content: r.u32().and_then(|length| r.take(length as usize))?,
        },
        _ => return Err(Malformed),
    })
}

fn relation(r: &mut Reader<'_>) -> Result<Relation, Malformed> {
    let (oid, name, identity) = (r.u32()?, TableName { schema: r.string()?, table: r.string()? }, r.u8()?);
    let columns = (0..r.u16()?).map(|_| {
        Ok(RelationColumn {
            in_identity: r.u8()? & 1 == 1,
            name: r.string()?,
            type_oid: r.u32()?,
            modifier: r.u32()? as i32,
        })
    });
    Ok(Relation { oid, name, identity, columns: columns.collect::<Result<_, _>>()? })
}

#[inline]
fn tuple(r: &mut Reader<'_>, spans: &mut Vec<Span>) -> Result<(), Malformed> {
    r.u8()?;
    for _ in 0..r.u16()? {
        spans.push(match r.u8()? {
            b'n' => Span::Null,
            b'u' => Span::Unchanged,
            b't' => {
                let length = r.u32()? as usize;
                r.take(length)?;
                Span::text(r.at - length, r.at)
            }
            _ => return Err(Malformed),
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cell, Row};

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";

    #[test]
    fn an_update_gives_both_rows() {
        let mut tuples = Tuples::default();
        assert_eq!(parse(UPDATE, &mut tuples), Ok(Message::Change(7, Operation::Update { has_old: true })));
        let (old, new) = (Row { bytes: UPDATE, spans: &tuples.old }, Row { bytes: UPDATE, spans: &tuples.new });
        assert_eq!([old.cell(0), old.cell(1)], [Cell::Text(b"1"), Cell::Null]);
        assert_eq!([new.cell(0), new.cell(1)], [Cell::Text(b"2"), Cell::Unchanged]);
    }

    #[test]
    fn a_message_cut_anywhere_is_malformed() {
        for length in 0..UPDATE.len() {
            assert_eq!(parse(&UPDATE[..length], &mut Tuples::default()), Err(Malformed));
        }
    }
}
