//! SQL connections, all to one host and with the same session settings.

use std::collections::HashMap;
use std::sync::Mutex;

use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio::io::BufReader;
use tokio::sync::watch;
use tokio_postgres::error::Severity;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, NoTls, SimpleQueryMessage, Statement};

use super::Task;
use super::endpoint::Endpoint;
use super::login::{Login, with_remedy};
use super::report::log_warning;
use super::tls::Tls;
use crate::config::{Database, Target};
use crate::error::{Error, Kind, Result, fatal, transient};
use crate::wire::copy;

/// A role's or a database's own settings would change the text of values, hide rows, or end a long read. To plan a catalog
/// query anew would cost ten times as much as to run it.
pub(super) const SESSION: &str = "
    SET search_path = ''; SET TimeZone = 'UTC'; SET DateStyle = 'ISO, MDY'; SET IntervalStyle = postgres;
    SET extra_float_digits = 3; SET bytea_output = hex; SET lc_monetary = 'C'; SET client_encoding = 'UTF8';
    SET standard_conforming_strings = on; SET quote_all_identifiers = off; SET row_security = off; SET jit = off;
    SET synchronous_commit = local; SET default_transaction_isolation = 'read committed';
    SET plan_cache_mode = force_generic_plan;
    SELECT set_config(name, '0', false) FROM unnest(ARRAY['statement_timeout', 'lock_timeout', 'transaction_timeout',
        'idle_in_transaction_session_timeout', 'idle_session_timeout']) name WHERE current_setting(name, true) IS NOT NULL";

/// Opens connections to the host that was chosen once, so that all of a session's see one server.
#[derive(Clone)]
pub struct ConnectionFactory {
    pub(super) endpoint: Endpoint,
}

impl ConnectionFactory {
    /// Picks the first host of the kind that `database.targetServerType` asks for.
    pub async fn choose(database: &Database, application: &str) -> Result<(Self, Connection)> {
        let tls = Tls::new(database)?;
        let (mut second_best, mut failures) = (None, Vec::<Error>::new());
        for (host, port) in database.hosts.iter().cloned() {
            let (database, tls, application) = (database.clone(), tls.clone(), application.into());
            let factory = Self { endpoint: Endpoint { database, host, port, tls, application } };
            let connection = match factory.connect().await {
                Ok(connection) => connection,
                Err(error) => {
                    failures.push(error);
                    continue;
                }
            };
            match (factory.endpoint.database.target, connection.is_standby) {
                (Target::Primary, true) | (Target::Standby, false) => {
                    let kind = if connection.is_standby { "a standby" } else { "a primary" };
                    failures.push(transient!(
                        "{}:{port} is {kind}, which database.targetServerType rules out",
                        factory.endpoint.host
                    ));
                }
                (Target::PreferPrimary, true) | (Target::PreferStandby, false) => {
                    second_best.get_or_insert((factory, connection));
                }
                _ => return Ok((factory, connection)),
            }
        }
        second_best.ok_or_else(|| {
            let is_transient = failures.iter().any(|error| error.kind == Kind::Transient);
            let message = failures.iter().map(Error::to_string).collect::<Vec<_>>().join("; ");
            let mut error = Error::new(if is_transient { Kind::Transient } else { Kind::Fatal }, message);
            error.is_of_credentials = failures.iter().all(|error| error.is_of_credentials);
            error
        })
    }

    pub async fn connect(&self) -> Result<Connection> {
        self.endpoint.attempt("", self.open()).await
    }

    async fn open(&self) -> Result<Connection> {
        // tokio-postgres reads 8 kB at a time, which would cost a COPY many system calls.
        let socket = BufReader::with_capacity(128 << 10, Login::open(&self.endpoint, false).await?.replay());
        let mut config = tokio_postgres::Config::new();
        let connected = config.user(&self.endpoint.database.user).connect_raw(socket, NoTls).await;
        let (client, mut driver) = connected.map_err(|error| with_remedy(error.into()))?;
        let (report, closed) = watch::channel(None);
        let drive = async move {
            let mut last_warning = String::new();
            let failure = loop {
                match std::future::poll_fn(|context| driver.poll_message(context)).await {
                    Some(Ok(AsyncMessage::Notice(notice)))
                        if notice.parsed_severity() == Some(Severity::Warning) && notice.message() != last_warning =>
                    {
                        log_warning(notice.code().code(), notice.message());
                        last_warning = notice.message().into();
                    }
                    Some(Ok(_)) => {}
                    ending => break ending.and_then(Result::err),
                }
            };
            drop(report.send(failure.map(Error::from)));
        };
        let driver = Task::spawn(tracing::Instrument::in_current_span(drive));
        for statement in &self.endpoint.database.initial_statements {
            client
                .batch_execute(statement)
                .await
                .map_err(|error| Error::from(error).context("database.initial.statements"))?;
        }
        let mut connection = Connection {
            client,
            factory: self.clone(),
            backend: 0,
            closed,
            _driver: driver,
            statements: Mutex::default(),
            is_standby: false,
            money_digits: 2,
            own_search_path: String::new(),
        };
        let facts = "SELECT pg_catalog.pg_backend_pid(), pg_catalog.pg_is_in_recovery(), pg_catalog.scale('0'::pg_catalog.money::numeric), pg_catalog.array_to_json(pg_catalog.current_schemas(false))";
        let [backend, standby, digits, search_path] = connection.row(&format!("{facts}; {SESSION}")).await?;
        connection.backend = backend.parse().unwrap_or(0);
        (connection.is_standby, connection.money_digits) = (standby == "t", digits.parse().unwrap_or(2));
        let schemas: Vec<String> = serde_json::from_str(&search_path).unwrap_or_default();
        let schemas: Vec<_> =
            schemas.iter().map(|schema| crate::model::quote(schema)).chain(["pg_temp".into()]).collect();
        connection.own_search_path = format!("SET LOCAL search_path = {}", schemas.join(", "));
        // Lets the server end a long sort once pgwake is gone. Not every platform has it.
        let _ = connection.run("SET client_connection_check_interval = 2000").await;
        Ok(connection)
    }
}

pub struct Connection {
    pub(super) client: Client,
    pub(super) factory: ConnectionFactory,
    /// The server's process.
    pub(super) backend: i32,
    closed: watch::Receiver<Option<Error>>,
    _driver: Task<()>,
    statements: Mutex<HashMap<&'static str, Statement>>,
    pub is_standby: bool,
    pub money_digits: i32,
    /// Restores the role's search path for one transaction, for SQL that a user wrote.
    pub(super) own_search_path: String,
}

impl Connection {
    /// Ends when the connection does. A fast shutdown ends it at once, while a WAL sender lingers.
    pub fn closed(&self) -> impl Future<Output = Error> + use<> {
        let mut closed = self.closed.clone();
        async move {
            let _ = closed.changed().await;
            let cause = closed.borrow().as_ref().map_or("PostgreSQL closed the connection".into(), Error::to_string);
            Error::new(Kind::Transient, cause)
        }
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        self.heard(self.client.batch_execute(sql)).await
    }

    /// Runs a user's statement with the search path that they expect.
    pub async fn run_as_written(&self, sql: &str) -> Result<()> {
        self.run(&format!("{}; {sql}", self.own_search_path)).await
    }

    /// The first row, as text, with NULL as the empty string.
    pub(super) async fn row<const N: usize>(&self, sql: &str) -> Result<[String; N]> {
        let first = self.heard(self.client.simple_query(sql)).await?.into_iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some(std::array::from_fn(|i| row.try_get(i).ok().flatten().unwrap_or_default().into()))
            }
            _ => None,
        });
        first.ok_or_else(|| fatal!("PostgreSQL returned no row where one was expected"))
    }

    /// Each row of a prepared query whose only column is JSON as text.
    pub(super) async fn json<T: DeserializeOwned>(
        &self,
        sql: &'static str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<T>> {
        let prepared = self.statements.lock().ok().and_then(|statements| statements.get(sql).cloned());
        let statement = match prepared {
            Some(statement) => statement,
            None => self.heard(self.client.prepare(sql)).await?,
        };
        if let Ok(mut statements) = self.statements.lock() {
            statements.entry(sql).or_insert_with(|| statement.clone());
        }
        let parse = |row: tokio_postgres::Row| {
            serde_json::from_str(row.try_get(0)?)
                .map_err(|error| fatal!("PostgreSQL's catalog has an unexpected form: {error}"))
        };
        self.heard(self.client.query(&statement, parameters)).await?.into_iter().map(parse).collect()
    }

    /// The rows of a query whose columns are all `text`, in one round trip. It is one statement, whatever `query` holds.
    pub(super) async fn text_rows(&self, query: &str) -> Result<Vec<Vec<Option<String>>>> {
        let texts = |row: &tokio_postgres::Row| (0..row.len()).map(|at| Ok(row.try_get(at)?)).collect();
        self.heard(self.client.query_typed(query, &[])).await?.iter().map(texts).collect()
    }

    /// A few rows in the text that the stream uses. It is one statement, whatever `query` holds.
    pub(super) async fn copy_rows(&self, query: &str) -> Result<Vec<Vec<Option<String>>>> {
        let sql = format!("COPY ({query}\n) TO STDOUT");
        let lines: Vec<_> = self.heard(async { self.client.copy_out(&sql).await?.try_collect().await }).await?;
        lines.iter().map(|line| Ok(copy::parse_line(line)?)).collect()
    }
}
