//! Whoever writes the topics, pgwake or Debezium, and how far they have come.

use crate::model::captured::TableState;
use crate::model::checkpoint::Checkpoint;
use crate::model::rebuild::Start;
use crate::model::takeover::Unfinished;
use crate::model::{Lsn, Oid};
use crate::postgres::slot::Slot;

pub struct Publisher {
    pub offset: Option<Checkpoint>,
    pub slot: Option<Slot>,
}

impl Publisher {
    pub fn is_pgwake(&self) -> bool {
        self.offset.as_ref().is_some_and(|offset| !offset.state.system.is_empty())
    }

    pub fn is_streaming(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.holder.is_some())
    }

    pub fn table_state(&self, oid: Oid) -> Option<&TableState> {
        self.offset.as_ref()?.tables.get(&oid)
    }

    /// Where the last rebuild of a table of this name began in this topic. It may have been an earlier table's.
    pub fn rebuilt(&self, name: &str, topic: &str) -> Option<Start> {
        let named = self.offset.as_ref()?.tables.values().filter(|state| state.name == name);
        let starts = named.filter_map(|state| state.rebuild.as_ref()?.start.as_ref());
        starts.filter(|start| start.topic == topic).max_by_key(|start| start.time).cloned()
    }

    /// Whether a snapshot of the table is pending, and if so, whether it is the first.
    pub fn pending_snapshot(&self, oid: Oid) -> Option<bool> {
        match self.offset.as_ref()?.state.takeover.as_ref().map(|takeover| &takeover.unfinished) {
            Some(Unfinished::FirstSnapshot) => Some(true),
            Some(Unfinished::Again(_) | Unfinished::Unnamed) => Some(false),
            _ if !self.is_pgwake() => None,
            // A table that the connector has not yet noticed may need no read.
            _ => {
                self.table_state(oid).map_or(Some(false), |state| state.request.as_ref().map(|request| !request.again))
            }
        }
    }

    /// Kafka has every commit before this. Debezium's offset moves only with records, so its slot tells more.
    pub fn position(&self) -> Lsn {
        match &self.offset {
            Some(offset) if self.is_pgwake() => offset.position.lsn,
            _ => self.slot.as_ref().and_then(|slot| slot.confirmed).unwrap_or_default(),
        }
    }
}
