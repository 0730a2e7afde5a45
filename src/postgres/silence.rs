//! Telling a statement that takes long from a connection that has gone silent.
//!
//! TCP's keepalives notice a dead peer, but not a proxy that acknowledges what it no longer passes on.
//! So when an answer is overdue, another connection asks the server what the first one is doing.

use std::pin::{Pin, pin};
use std::time::Duration;

use tokio::time::timeout;

use super::{Connection, ConnectionFactory};
use crate::error::{Error, Result, transient};

const PATIENCE: Duration = Duration::from_secs(20);

impl Connection {
    /// Waits for the server's answer for as long as the server is working on it.
    pub(super) async fn heard<T, E: Into<Error>>(&self, answer: impl Future<Output = Result<T, E>>) -> Result<T> {
        let (mut answer, silence) = (pin!(answer), self.factory.endpoint.database.silence);
        loop {
            let verdict = async {
                tokio::time::sleep(silence).await;
                let is_working = self.factory.is_working(self.backend).await;
                // The answer may have been on its way.
                tokio::time::sleep(Duration::from_secs(1)).await;
                is_working
            };
            tokio::select! {
                biased;
                answer = &mut answer => return answer.map_err(Into::into),
                is_working = verdict => if !is_working {
                    return Err(transient!("a connection to PostgreSQL has been silent for {} seconds", silence.as_secs()));
                }
            }
        }
    }
}

impl ConnectionFactory {
    /// Whether a server process is busy, and not waiting for its client or for more WAL.
    /// Boxed, because connecting waits for answers too.
    pub(super) fn is_working(&self, backend: i32) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        let sql = format!(
            "SELECT FROM pg_stat_activity WHERE pid = {backend} AND state NOT LIKE 'idle%'
                 AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')"
        );
        let factory = self.clone();
        Box::pin(async move {
            let ask = async {
                let connection = factory.connect().await?;
                // A process belongs to the role that logged in, and a role that it has set may not see it.
                connection.client.batch_execute("SET ROLE NONE").await?;
                Ok::<_, Error>(connection.client.query(&sql, &[]).await?)
            };
            match timeout(PATIENCE, ask).await {
                Ok(Ok(rows)) => !rows.is_empty(),
                // A server that turns the question away, being full or strict, is at least there.
                Ok(Err(error)) => error.has_sqlstate("53") || error.has_sqlstate("28"),
                Err(_) => false,
            }
        })
    }
}
