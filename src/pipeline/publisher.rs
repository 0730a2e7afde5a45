//! Encodes events into the current batch, registering schemas as they first occur.

use std::sync::Arc;

use tokio::time::Instant;

use super::sink::Sink;
use crate::error::{Result, fatal};
use crate::event::{Encoder, Event, Halt, Kind, Plan};
use crate::model::batch::Batch;
use crate::model::checkpoint::Checkpoint;
use crate::registry::Registry;
use crate::vitals::Vitals;

const BATCH_BYTES: usize = 256 << 10;

pub struct Publisher {
    pub encoder: Encoder,
    pub sink: Sink,
    pub vitals: Arc<Vitals>,
    /// For keys and for values.
    registries: [Option<Registry>; 2],
    batch: Batch,
    unhurried: bool,
    pub sent_at: Instant,
    pub records: u64,
}

impl Publisher {
    pub fn new(encoder: Encoder, registries: [Option<Registry>; 2], sink: Sink, vitals: Arc<Vitals>) -> Self {
        Self {
            encoder,
            sink,
            vitals,
            registries,
            batch: Batch::default(),
            unhurried: false,
            sent_at: Instant::now(),
            records: 0,
        }
    }

    #[inline]
    pub async fn emit(&mut self, plan: &mut Plan, kind: Kind, event: &Event<'_>) -> Result<()> {
        while let Err(halt) = self.encoder.encode(plan, kind, event, &mut self.batch) {
            Box::pin(self.resolve(halt)).await.map_err(|error| match error.message.starts_with(&plan.origin()) {
                true => error,
                false => error.context(plan.origin()),
            })?;
        }
        Ok(())
    }

    async fn resolve(&mut self, halt: Halt) -> Result<()> {
        let wanted = match halt {
            Halt::Register(wanted) => wanted,
            Halt::Error(error) => return Err(error),
        };
        let registry = self.registries[usize::from(!wanted.is_key)]
            .as_ref()
            .ok_or_else(|| fatal!("schema.registry.url is not set"))?;
        let id = registry.id(&wanted.subject, &wanted.schema).await?;
        self.encoder.learn(wanted, id);
        Ok(())
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.batch.size() >= BATCH_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    /// Whether any record has been made since a commit was last asked for.
    pub fn has_news(&self) -> bool {
        self.unhurried || !self.batch.is_empty()
    }

    pub async fn send(&mut self, checkpoint: Option<Checkpoint>, urgent: bool) -> Result<()> {
        self.unhurried = !urgent && self.has_news();
        self.records += self.batch.len() as u64;
        for route in self.batch.routes() {
            let topics = &mut self.vitals.lock().topics;
            if !topics.contains(&route.topic) {
                topics.insert(route.topic.clone());
            }
        }
        self.sink.send(self.batch.take(BATCH_BYTES), checkpoint, urgent).await?;
        self.sent_at = Instant::now();
        Ok(())
    }
}
