//! Reading many small tables with the round trips of one.

use std::collections::BTreeMap;
use std::pin::pin;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesOrdered;

use super::Connection;
use super::chunks::Source;
use crate::error::Result;
use crate::model::Oid;
use crate::model::checkpoint::Bound;

/// On disk. The statistics that called a larger table small were wrong.
const MOST_TABLE_BYTES: i64 = 1 << 20;
/// Of the rows of all tables.
const MOST_BYTES: usize = 8 << 20;

/// SQL that locks them all, or fails rather than wait.
pub fn lock(tables: &BTreeMap<Oid, Source>) -> String {
    let names: Vec<_> = tables.values().map(|source| &*source.relation).collect();
    format!("LOCK TABLE {} IN ACCESS SHARE MODE NOWAIT", names.join(", "))
}

/// The COPY output of those of the locked tables that are small indeed.
pub async fn read(connection: &Connection, tables: &BTreeMap<Oid, Source>) -> Result<BTreeMap<Oid, Vec<u8>>> {
    const SQL: &str = "SELECT oid::text FROM unnest($1::oid[]) oid WHERE pg_table_size(oid) <= $2";
    let small: Vec<Oid> = connection.json(SQL, &[&Vec::from_iter(tables.keys()), &MOST_TABLE_BYTES]).await?;
    let copies =
        |oid: &Oid| tables.get(oid).map(|source| source.copies(&Bound::Start, &Bound::End)).unwrap_or_default();
    let copies: Vec<_> = small.iter().flat_map(|oid| copies(oid).into_iter().map(|sql| (*oid, sql))).collect();
    let client = &connection.client;
    let statements = connection.heard(try_join_all(copies.iter().map(|(_, sql)| client.prepare(sql)))).await?;
    let mut streams: FuturesOrdered<_> = statements.iter().map(|statement| client.copy_out(statement)).collect();
    let (mut read, mut bytes) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for (oid, _) in &copies {
        let Some(stream) = connection.heard(streams.try_next()).await? else { break };
        let (mut stream, lines) = (pin!(stream), read.entry(*oid).or_default());
        while let Some(line) = connection.heard(stream.try_next()).await? {
            bytes += line.len();
            if bytes > MOST_BYTES {
                read.remove(oid);
                return Ok(read);
            }
            lines.extend_from_slice(&line);
        }
    }
    Ok(read)
}
