//! Published keys and values as JSON that a person can read, with decimals and times spelled out.

use serde_json::Value;

use crate::config::Converter;
use crate::error::{Result, fatal};
use crate::record::converter::{self, Reader, Unread};
use crate::registry::Registry;

pub struct Decoder {
    reader: Box<dyn Reader>,
    registry: Option<Registry>,
}

impl Decoder {
    pub fn new(converter: &Converter) -> Result<Self> {
        Ok(Self { reader: converter::of(converter).reader(), registry: Registry::of(converter)? })
    }

    pub async fn decode(&mut self, bytes: Option<&[u8]>) -> Result<Value> {
        let Some(bytes) = bytes else { return Ok(Value::Null) };
        let mut read = self.reader.read(bytes);
        if let (Err(Unread::Schema(id)), Some(registry)) = (&read, &self.registry) {
            read = self.reader.learn(*id, &registry.schema(*id).await?).and_then(|()| self.reader.read(bytes));
        }
        read.map_err(|unread| match unread {
            Unread::Schema(_) => fatal!("schema.registry.url is not set"),
            Unread::Malformed(why) => fatal!("the record is not in the configured converter's format ({why})"),
        })
    }
}
