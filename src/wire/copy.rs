//! The text format of `COPY TO`.

use super::Malformed;
use crate::model::{Lsn, Span};

/// Splits the line that starts at `start` into columns, undoing escapes in place, and returns
/// where the next line starts.
pub fn split_line(bytes: &mut [u8], start: usize, spans: &mut Vec<Span>) -> Result<usize, Malformed> {
    spans.clear();
    let mut at = start;
    loop {
        let stop = at + next_special(bytes, at)?;
        let (span, end) = if bytes[stop] == b'\\' { unescape(bytes, at, stop)? } else { (Span::text(at, stop), stop) };
        spans.push(span);
        at = end + 1;
        if bytes[end] == b'\n' {
            return Ok(at);
        }
    }
}

#[inline]
fn next_special(bytes: &[u8], from: usize) -> Result<usize, Malformed> {
    memchr::memchr3(b'\t', b'\n', b'\\', bytes.get(from..).ok_or(Malformed)?).ok_or(Malformed)
}

/// The column from `start`, whose first backslash is at `read`, and the place of its delimiter.
fn unescape(bytes: &mut [u8], start: usize, mut read: usize) -> Result<(Span, usize), Malformed> {
    if read == start && matches!(bytes.get(read + 1..read + 3), Some(b"N\t" | b"N\n")) {
        return Ok((Span::Null, read + 2));
    }
    let mut write = read;
    while bytes[read] == b'\\' {
        bytes[write] = match *bytes.get(read + 1).ok_or(Malformed)? {
            b'b' => 8,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 11,
            b'f' => 12,
            b'r' => b'\r',
            other => other,
        };
        let plain = next_special(bytes, read + 2)?;
        bytes.copy_within(read + 2..read + 2 + plain, write + 1);
        write += 1 + plain;
        read += 2 + plain;
    }
    Ok((Span::text(start, write), read))
}

/// One line as owned columns, for the few rows that steer a read.
pub fn parse_line(line: &[u8]) -> Result<Vec<Option<String>>, Malformed> {
    let (mut bytes, mut spans) = (line.to_vec(), Vec::new());
    split_line(&mut bytes, 0, &mut spans)?;
    let row = crate::model::Row { bytes: &bytes, spans: &spans };
    Ok((0..spans.len()).map(|column| row.string(column)).collect())
}

/// A binary row of a `pg_lsn` and a `bytea`, which may follow the file's header. `None` for the trailer.
#[inline]
pub fn position_and_bytes(data: &[u8]) -> Result<Option<(Lsn, &[u8])>, Malformed> {
    match data.strip_prefix(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0").unwrap_or(data) {
        [0xff, 0xff] | [] => Ok(None),
        [0, 2, 0, 0, 0, 8, rest @ ..] => {
            let (lsn, rest) = rest.split_first_chunk().ok_or(Malformed)?;
            Ok(Some((Lsn(u64::from_be_bytes(*lsn)), rest.get(4..).ok_or(Malformed)?)))
        }
        _ => Err(Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_nulls_and_empty_columns_are_told_apart() {
        let columns = parse_line(b"a\\tb\\\\c\\n\t\\N\t\t\\\\N\t\\N\n").unwrap();
        let columns: Vec<_> = columns.iter().map(Option::as_deref).collect();
        assert_eq!(columns, [Some("a\tb\\c\n"), None, Some(""), Some("\\N"), None]);
    }

    #[test]
    fn a_line_without_its_end_is_malformed() {
        for line in [&b"a\tb"[..], b"a\\", b"", b"\\N"] {
            assert_eq!(parse_line(line), Err(Malformed));
        }
    }
}
