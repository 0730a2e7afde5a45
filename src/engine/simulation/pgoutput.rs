//! The messages that PostgreSQL's pgoutput would write.

use bytes::BufMut;

use super::world::{Relation, Statement, Values};
use crate::model::{Lsn, Oid};
use crate::snapshot::signal::PREFIX;

pub const INT4: Oid = 23;

pub struct Change {
    pub lsn: Lsn,
    /// The table, and its Relation message.
    pub relation: Option<(Oid, Vec<u8>)>,
    pub message: Vec<u8>,
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend(text.as_bytes());
    out.push(0);
}

fn put_tuple(out: &mut Vec<u8>, tag: u8, values: &Values) {
    out.push(tag);
    out.put_u16(values.len() as u16);
    for value in values {
        out.push(if value.is_some() { b't' } else { b'n' });
        if let Some(text) = value.map(|value| value.to_string()) {
            out.put_u32(text.len() as u32);
            out.extend(text.as_bytes());
        }
    }
}

fn describe(oid: Oid, relation: &Relation) -> Vec<u8> {
    let mut out = vec![b'R'];
    out.put_u32(oid);
    put_text(&mut out, "public");
    put_text(&mut out, &relation.name);
    out.push(if relation.layout.has_key { b'd' } else { b'f' });
    out.put_u16(relation.columns().count() as u16);
    for (at, name) in relation.columns() {
        out.push((at == 0 || !relation.layout.has_key).into());
        put_text(&mut out, name);
        out.put_u32(INT4);
        out.put_i32(-1);
    }
    // No client reads this far. It makes the message differ after any DDL, which is when PostgreSQL sends it again.
    out.put_u32(relation.xmin);
    out
}

/// `relation` is the table before the statement.
pub fn change(lsn: Lsn, oid: Oid, relation: &Relation, statement: &Statement) -> Option<Change> {
    let mut message = Vec::new();
    match statement {
        Statement::Truncate(_) => {
            message.extend(b"T\0\0\0\x01\0");
            message.put_u32(oid);
        }
        Statement::Write(row, new) => {
            let old = relation.rows.get(row).map(|old| relation.shown(&old.values));
            let new = new.as_ref().map(|new| relation.shown(new));
            message.push(if new.is_none() {
                b'D'
            } else if old.is_none() {
                b'I'
            } else {
                b'U'
            });
            message.put_u32(oid);
            match old {
                Some(old) if !relation.layout.has_key => put_tuple(&mut message, b'O', &old),
                Some(mut old) if new.as_ref().is_none_or(|new| new[0] != old[0]) => {
                    old[1..].fill(None);
                    put_tuple(&mut message, b'K', &old);
                }
                _ => {}
            }
            new.iter().for_each(|new| put_tuple(&mut message, b'N', new));
        }
        _ => return None,
    }
    Some(Change { lsn, relation: Some((oid, describe(oid, relation))), message })
}

pub fn message(lsn: Lsn, content: &str) -> Change {
    let mut message = b"M\x01".to_vec();
    message.put_u64(lsn.0);
    put_text(&mut message, PREFIX);
    message.put_u32(content.len() as u32);
    message.extend(content.as_bytes());
    Change { lsn, relation: None, message }
}
