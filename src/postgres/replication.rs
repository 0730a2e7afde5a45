//! A replication connection before streaming starts. tokio-postgres has no replication mode, so
//! this speaks the protocol through its codec crate.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connect::SESSION;
use super::login::{Login, Socket, with_remedy};
use super::pace::Pace;
use super::{Connector, server_error};
use crate::error::{Error, Result, fatal, transient};
use crate::model::{Lsn, quote};
use crate::wire::stream;

pub(super) fn broken(error: std::io::Error) -> Error {
    transient!("the replication connection to PostgreSQL failed: {error}")
}

pub struct Replication {
    pub(super) socket: Box<dyn Socket>,
    pub(super) input: BytesMut,
    pub(super) pace: Pace,
    /// The server's patience with a silent client, and pgwake's with a silent server.
    pub(super) silence: Duration,
}

pub struct System {
    pub id: String,
    pub timeline: u32,
    /// How far the log is flushed.
    pub end: Lsn,
}

/// A snapshot that other sessions may import until this connection runs its next command.
pub struct Export {
    pub lsn: Lsn,
    pub snapshot: String,
}

impl Replication {
    pub async fn connect(connector: &Connector) -> Result<Self> {
        let purpose = " for replication (which needs a direct connection, not a pooler)";
        connector.attempt(purpose, Self::open(connector)).await
    }

    async fn open(connector: &Connector) -> Result<Self> {
        let Login { socket, input, tuned: pace, .. } = Login::open(connector, true, Pace::of).await?;
        let mut this = Self { socket, input, pace, silence: connector.database.silence };
        this.results().await.map_err(with_remedy)?;
        this.query(&format!("{SESSION}; SET wal_sender_timeout = {}", this.silence.as_millis())).await?;
        Ok(this)
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(|error| fatal!("a name in the configuration cannot be sent to PostgreSQL: {error}"))?;
        self.socket.write_all(&out).await.map_err(broken)
    }

    /// Waits for a whole message, and gives its tag and length.
    async fn peek(&mut self) -> Result<(u8, usize)> {
        loop {
            if let Some(header) = stream::header(&self.input)?.filter(|(_, length)| *length <= self.input.len()) {
                return Ok(header);
            }
            self.input.reserve(8192);
            if self.socket.read_buf(&mut self.input).await.map_err(broken)? == 0 {
                return Err(transient!("PostgreSQL closed the replication connection"));
            }
        }
    }

    async fn receive(&mut self) -> Result<Message> {
        self.peek().await?;
        Message::parse(&mut self.input).map_err(broken)?.ok_or_else(|| crate::wire::Malformed.into())
    }

    /// Reads up to ReadyForQuery or the start of streaming, and gives the first row.
    async fn results(&mut self) -> Result<Vec<String>> {
        let (mut row, mut failure) = (Vec::new(), None);
        loop {
            match self.peek().await {
                // CopyBothResponse, which the codec crate does not know.
                Ok((b'W', length)) => {
                    self.input.advance(length);
                    return Ok(row);
                }
                Ok(_) => {}
                Err(closed) => return Err(failure.unwrap_or(closed)),
            }
            match self.receive().await? {
                Message::DataRow(body) if row.is_empty() => {
                    let text = |range: Option<_>| {
                        Ok(String::from_utf8_lossy(
                            range.and_then(|range| body.buffer().get(range)).unwrap_or_default(),
                        )
                        .into())
                    };
                    row = body.ranges().map(text).collect().map_err(broken)?;
                }
                Message::ErrorResponse(body) => failure = Some(from_response(&body)),
                Message::ReadyForQuery(_) => return failure.map_or(Ok(row), Err),
                _ => {}
            }
        }
    }

    pub(super) fn silent(&self) -> Error {
        transient!("PostgreSQL has been silent on the replication connection for {} seconds", self.silence.as_secs())
    }

    async fn query(&mut self, command: &str) -> Result<Vec<String>> {
        let silence = self.silence.max(Duration::from_secs(10));
        tokio::time::timeout(silence, self.long_query(command)).await.unwrap_or_else(|_| Err(self.silent()))
    }

    async fn long_query(&mut self, command: &str) -> Result<Vec<String>> {
        self.send(|out| frontend::query(command, out)).await?;
        self.results().await
    }

    pub async fn identify(&mut self) -> Result<System> {
        let pooled = |error: Error| {
            if error.has_sqlstate("42601") {
                fatal!(
                    "the server does not take replication commands, as happens behind a pooler; point database.hostname at PostgreSQL itself"
                )
            } else {
                error
            }
        };
        match &self.query("IDENTIFY_SYSTEM").await.map_err(pooled)?[..] {
            [id, timeline, end, ..] => {
                Ok(System { id: id.clone(), timeline: timeline.parse().unwrap_or(1), end: end.parse()? })
            }
            _ => Err(crate::wire::Malformed.into()),
        }
    }

    /// Where the history of `current` left the `earlier` timeline, if it was ever on it.
    pub async fn end_of_timeline(&mut self, earlier: u32, current: u32) -> Result<Option<Lsn>> {
        let row = self.query(&format!("TIMELINE_HISTORY {current}")).await?;
        let mut switches = row
            .get(1)
            .into_iter()
            .flat_map(|history| history.lines())
            .map(|line| line.split_whitespace().collect::<Vec<_>>());
        switches
            .find(|fields| fields.len() > 1 && fields[0] == earlier.to_string())
            .map(|fields| fields[1].parse())
            .transpose()
    }

    /// Waits for the transactions that are writing now.
    pub async fn create_slot(&mut self, name: &str, temporary: bool, failover: bool) -> Result<Export> {
        let lifetime = if temporary { "TEMPORARY " } else { "" };
        let options = if failover { "(SNAPSHOT 'export', FAILOVER true)" } else { "EXPORT_SNAPSHOT" };
        let row = self
            .long_query(&format!("CREATE_REPLICATION_SLOT {} {lifetime}LOGICAL pgoutput {options}", quote(name)))
            .await;
        match &row.map_err(|error| error.context(format!("cannot create the replication slot {name}")))?[..] {
            [_, lsn, snapshot, ..] => Ok(Export { lsn: lsn.parse()?, snapshot: snapshot.clone() }),
            _ => Err(crate::wire::Malformed.into()),
        }
    }

    /// After this the connection only streams. If it fails, it may be called again.
    pub async fn start(&mut self, slot: &str, publication: &str, from: Lsn) -> Result<()> {
        let names = quote(publication).replace('\'', "''");
        let options = format!("proto_version '1', publication_names '{names}', messages 'true'");
        self.query(&format!("START_REPLICATION SLOT {} LOGICAL {from} ({options})", quote(slot))).await.map(drop)
    }
}

pub(super) fn from_response(body: &ErrorResponseBody) -> Error {
    let field = |tag| {
        let found = body.fields().find(|field| Ok(field.type_() == tag)).ok().flatten();
        found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default()
    };
    server_error(&field(b'C'), &field(b'M'))
}
