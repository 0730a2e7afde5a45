//! The ways to get rows out of PostgreSQL, with the rows counted and thrown away.

use std::time::Duration;

use crate::Result;
use crate::wire::Wire;

#[derive(clap::Subcommand)]
pub enum Source {
    /// A text COPY.
    Copy {
        /// Or a query in parentheses.
        table: String,
    },
    /// pgoutput on a replication connection.
    Stream {
        slot: String,
        publication: String,
        #[arg(long)]
        receive_buffer: usize,
        /// The wait after a read that empties the socket.
        #[arg(long)]
        pause_ms: u64,
    },
    /// pgoutput through `pg_logical_slot_peek_binary_changes`, in one call.
    Peek { slot: String, publication: String, end_lsn: String },
}

impl Source {
    pub fn connect(&self) -> Result<Wire> {
        let Self::Stream { receive_buffer, pause_ms, .. } = self else { return Wire::connect(&[]) };
        // With no timeout, the server needs no status updates.
        let mut wire = Wire::connect(&[("replication", "database"), ("wal_sender_timeout", "0")])?;
        wire.pace(*receive_buffer, Duration::from_millis(*pause_ms))?;
        Ok(wire)
    }

    fn query(&self) -> String {
        match self {
            Self::Copy { table } => format!("COPY {table} TO STDOUT"),
            Self::Stream { slot, publication, .. } => {
                format!(
                    "START_REPLICATION SLOT {slot} LOGICAL 0/0 (proto_version '1', publication_names '{publication}')"
                )
            }
            Self::Peek { slot, publication, end_lsn } => format!(
                "COPY (SELECT data FROM pg_logical_slot_peek_binary_changes('{slot}', '{end_lsn}', NULL,
                 'proto_version', '1', 'publication_names', '{publication}')) TO STDOUT (FORMAT binary)"
            ),
        }
    }

    /// Whether the body of a CopyData message is a row, or the insertion of one.
    fn is_row(&self, body: &[u8]) -> bool {
        match self {
            Self::Copy { .. } => true,
            // XLogData has two positions and a time before its payload.
            Self::Stream { .. } => body.first() == Some(&b'w') && body.get(25) == Some(&b'I'),
            // A binary row has a field count and a length before its first field.
            Self::Peek { .. } => body.get(6) == Some(&b'I'),
        }
    }

    pub fn read(&self, wire: &mut Wire, rows: u64) -> Result<()> {
        wire.query(&self.query())?;
        let mut seen = 0;
        while seen < rows {
            match wire.frame()? {
                (b'd', body) => seen += u64::from(self.is_row(body)),
                (b'Z', _) => return Err(format!("PostgreSQL sent {seen} rows, not {rows}").into()),
                _ => {}
            }
        }
        Ok(())
    }
}
