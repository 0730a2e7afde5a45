//! The formats of a connector's keys and values, and where their schemas come from.

use std::sync::Arc;

use super::datum::Format;
use super::wait;
use crate::config::{Converter, Converters};
use crate::error::Result;
use crate::event::{Encoder, Event, Halt, Kind, Plan, Stamp};
use crate::model::Row;
use crate::model::batch::Batch;
use crate::registry::Registry;

/// For what a topic holds.
#[derive(Clone)]
pub struct Published {
    pub format: Format,
    registry: Option<Arc<Registry>>,
}

impl Published {
    pub fn open(converter: &Converter) -> Result<Self> {
        let registry = Registry::of(converter)?;
        registry.as_ref().map_or(Ok(()), |registry| wait(registry.ping()))?;
        Ok(Self { format: Format::of(converter), registry: registry.map(Arc::new) })
    }

    pub async fn fetch(&mut self, id: u32) -> Result<()> {
        let Some(registry) = &self.registry else { return Ok(()) };
        match registry.schema(id).await {
            Ok(text) => self.format.learn(id, Some(&text)),
            Err(error) if error.message.contains("status 404") => self.format.learn(id, None),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The format, ready for these bytes.
    #[inline]
    pub fn ready(&mut self, bytes: Option<&[u8]>) -> Result<&mut Format> {
        if let Some(id) = self.format.lacks(bytes) {
            wait(self.fetch(id))?;
        }
        Ok(&mut self.format)
    }
}

/// Turns rows into the records that they would be. Its schema ids are its own, so it registers nothing.
pub struct Rehearsal {
    pub encoder: Encoder,
    pub keys: Format,
    pub values: Format,
    /// The last record, unless a transform dropped it.
    pub batch: Batch,
    ids: u32,
}

impl Rehearsal {
    pub fn new(encoder: Encoder, converters: &Converters) -> Self {
        let (keys, values) = (Format::of(&converters.key), Format::of(&converters.value));
        Self { encoder, keys, values, batch: Batch::default(), ids: 0 }
    }

    #[inline]
    pub fn encode(&mut self, plan: &mut Plan, kind: Kind, row: Row<'_>) -> Result<()> {
        let stamp = Stamp { snapshot: "false", ..Stamp::default() };
        self.batch.clear();
        while let Err(halt) =
            self.encoder.encode(plan, kind, &Event { before: row, after: row, stamp: &stamp }, &mut self.batch)
        {
            let wanted = match halt {
                Halt::Register(wanted) => wanted,
                Halt::Error(error) => return Err(error),
            };
            self.ids += 1;
            (if wanted.is_key { &mut self.keys } else { &mut self.values }).learn(self.ids, Some(&wanted.schema));
            self.encoder.learn(wanted, self.ids);
        }
        Ok(())
    }
}
