//! Why the stream cannot go on with its next message. That message is offered again at each call of the engine, so
//! whatever is done for it before a wait may be done twice.

use std::time::{Duration, Instant};

use crate::engine::action::Query;
use crate::engine::context::Context;
use crate::engine::duty::Duty;
use crate::engine::reply::Awaited;
use crate::engine::scans::ScanId;
use crate::error::Error;
use crate::wire::Malformed;

/// A commit is streamed a moment before other sessions see it.
const VISIBLE_WITHIN: Duration = Duration::from_millis(200);
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// Each of these concerns the message's own table or transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocked {
    /// Until it is known whether other sessions see the transaction.
    Visibility,
    /// They do not, as when a synchronous standby is away.
    Invisible(u32),
    CatalogScan(ScanId),
    Description,
    KeyOrder,
    Reselect,
    /// Until a round has taken its MVCC snapshot.
    OpeningRound,
    /// Until a round has published the changed row's chunk, or that row alone.
    Chunk,
    Row,
}

pub enum Interruption {
    Blocked(Blocked),
    Failed(Error),
}

pub type Attempt<T> = Result<T, Interruption>;

impl From<Blocked> for Interruption {
    fn from(blocked: Blocked) -> Self {
        Self::Blocked(blocked)
    }
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Malformed> for Interruption {
    fn from(malformed: Malformed) -> Self {
        Self::Failed(malformed.into())
    }
}

/// Whether the catalog and the tables show what the open transaction did.
#[derive(Default)]
pub struct Visibility {
    asked: Option<Awaited<bool>>,
    answer: Option<(bool, Instant)>,
}

impl Visibility {
    /// Gives the transaction a moment to become visible, once. Returns whether it is.
    pub fn allow_for(&mut self, cx: &mut Context, xid: u32) -> Attempt<bool> {
        if let Some(answer) = self.asked.as_ref().and_then(Awaited::take) {
            *self = Self { asked: None, answer: Some((answer?, cx.now.instant)) };
        }
        if self.answer.is_none() && self.asked.is_none() {
            self.asked = Some(cx.actions.ask(|reply| Query::IsVisible(xid, VISIBLE_WITHIN, reply)));
        }
        Ok(self.answer.ok_or(Blocked::Visibility)?.0)
    }

    pub fn require(&mut self, cx: &mut Context, xid: u32) -> Attempt<()> {
        if self.allow_for(cx, xid)? || !Duty::AwaitVisibility.is_done() {
            return Ok(());
        }
        if self.asked.is_none() && self.answer.is_some_and(|(_, at)| cx.is_due(at + LOOK_AGAIN)) {
            self.asked = Some(cx.actions.ask(|reply| Query::IsVisible(xid, Duration::ZERO, reply)));
        }
        Err(Blocked::Invisible(xid).into())
    }
}
