//! Telling a statement that takes long from a connection that has gone silent.
//!
//! TCP's keepalives notice a dead peer, but not a proxy that acknowledges what it no longer passes on.
//! So when an answer is overdue, another connection asks the server what the first one is doing.

use std::pin::{Pin, pin};
use std::time::Duration;

use tokio::time::timeout;

use super::Connection;
use crate::error::{Error, Result, transient};

const PATIENCE: Duration = Duration::from_secs(20);

impl Connection {
    /// Waits for the server's answer for as long as the server is working on it.
    pub(super) async fn heard<T, E: Into<Error>>(&self, answer: impl Future<Output = Result<T, E>>) -> Result<T> {
        let (mut answer, silence) = (pin!(answer), self.connector.database.silence);
        loop {
            let verdict = async {
                tokio::time::sleep(silence).await;
                let is_working = self.is_working().await;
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

    /// Boxed, because connecting waits for answers too.
    fn is_working(&self) -> Pin<Box<dyn Future<Output = bool> + Send + '_>> {
        let sql = format!(
            "SELECT FROM pg_stat_activity WHERE pid = {} AND state NOT LIKE 'idle%' AND wait_event_type IS DISTINCT FROM 'Client'",
            self.backend
        );
        Box::pin(async move {
            let ask = async { Ok::<_, Error>(self.connector.connect().await?.client.query(&sql, &[]).await?) };
            match timeout(PATIENCE, ask).await {
                Ok(Ok(rows)) => !rows.is_empty(),
                // A server that turns the question away, being full or strict, is at least there.
                Ok(Err(error)) => error.has_sqlstate("53") || error.has_sqlstate("28"),
                Err(_) => false,
            }
        })
    }
}
