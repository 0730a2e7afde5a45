//! `pgwake tail`.

use std::path::PathBuf;

use rdkafka::Message;
use serde_json::json;

use super::{Settings, print};
use crate::config::Purpose;
use crate::decode::Decoder;
use crate::error::{Result, misconfigured};
use crate::kafka::Cluster;
use crate::kafka::consumer::{Polled, Reader};
use crate::kafka::topics::Topics;

#[derive(clap::Args)]
pub struct Arguments {
    /// The connector's configuration
    file: PathBuf,
    /// A table as schema.table or by its name alone, or a topic; without any, every topic under topic.prefix
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Keeps waiting for new records
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    settings: Settings,
}

pub async fn execute(arguments: Arguments) -> Result<()> {
    let (_, config) = arguments.settings.load(&arguments.file, Purpose::Publish)?;
    let cluster = Cluster::new(&config);
    let topics = Topics::connect(&cluster)?;
    let prefix = format!("{}{}", config.events.prefix, config.events.delimiter);
    let mut names = topics.names()?;
    names.sort();
    let is_for = |topic: &str, table: &str| {
        let table = table.replace('.', &config.events.delimiter);
        topic
            .strip_prefix(&prefix)
            .is_some_and(|rest| rest == table || rest.ends_with(&format!("{}{table}", config.events.delimiter)))
    };
    if let Some(table) =
        arguments.tables.iter().find(|table| !names.iter().any(|topic| topic == *table || is_for(topic, table)))
    {
        return Err(misconfigured!(
            "there is no topic for {table} under {prefix}; if a transform routes it, give the topic's name"
        ));
    }
    names.retain(|topic| {
        arguments.tables.iter().any(|table| topic == table || is_for(topic, table))
            || arguments.tables.is_empty() && topic.starts_with(&prefix)
    });
    if names.is_empty() {
        return Err(misconfigured!("there is no topic under {prefix} yet; run the connector first"));
    }
    let mut partitions = Vec::new();
    for topic in &names {
        partitions.extend((0..topics.require(topic)? as i32).map(|partition| (topic.as_str(), partition, None)));
    }
    let (mut keys, mut values) = (Decoder::new(&config.converters.key)?, Decoder::new(&config.converters.value)?);
    let reader = Reader::new(&cluster)?;
    // Without --follow, one partition after another, so that the output has a fixed order.
    for group in partitions.chunks(if arguments.follow { partitions.len() } else { 1 }) {
        reader.assign(group.iter().copied())?;
        loop {
            let record = match reader.poll()? {
                Polled::Record(record) => record,
                Polled::End(_) if !arguments.follow => break,
                _ => continue,
            };
            let place = format!("{}[{}] at {}", record.topic(), record.partition(), record.offset());
            let key = keys.decode(record.key()).await.map_err(|error| error.context(&place))?;
            let value = values.decode(record.payload()).await.map_err(|error| error.context(&place))?;
            let line = json!({ "topic": record.topic(), "partition": record.partition(), "offset": record.offset(), "key": key, "value": value });
            if !print(&format!("{line}\n"))? {
                return Ok(());
            }
        }
    }
    Ok(())
}
