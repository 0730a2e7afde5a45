//! Configuration files, in the layouts that Debezium's users have, as flat properties.

use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::reader::Properties;
use crate::error::{Result, misconfigured};

const MAX_BYTES: u64 = 4 << 20;

/// A connector's properties: the worker's, beneath the file's, beneath the command line's.
pub fn load(connector: &Path, worker: Option<&Path>, overrides: &[(String, String)]) -> Result<Properties> {
    let read = |path: &Path| {
        read_text(path).and_then(|text| parse(&text)).map_err(|why| misconfigured!("{}: {why}", path.display()))
    };
    let mut properties = layer(worker.map(read).transpose()?.unwrap_or_default(), read(connector)?);
    for (key, value) in overrides {
        // The short form must win over a file's long ones too.
        if key == "schema.registry.url" {
            properties.retain(|other, _| !other.ends_with(".converter.schema.registry.url"));
        }
        properties.insert(key.clone(), value.clone());
    }
    Ok(properties)
}

/// As in Kafka Connect, a connector that names a converter inherits none of the worker's settings
/// for it. The registry's address is the exception, since without one it could not run at all.
fn layer(mut worker: Properties, connector: Properties) -> Properties {
    for converter in ["key.converter", "value.converter", "header.converter"] {
        let (prefix, url) = (format!("{converter}."), format!("{converter}.schema.registry.url"));
        let has_url = connector.contains_key(&url) || connector.contains_key("schema.registry.url");
        if connector.contains_key(converter) {
            worker.retain(|key, _| !key.starts_with(&prefix) || *key == url);
        }
        if has_url {
            worker.remove(&url);
        }
    }
    worker.extend(connector);
    worker
}

pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("is larger than the limit of {} MiB", MAX_BYTES >> 20));
    }
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    if damaged || text.contains('\0') {
        return Err("is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8".into());
    }
    Ok(text.into_owned())
}

fn parse(text: &str) -> Result<Properties, String> {
    let is_comment = |line: &&str| line.is_empty() || line.starts_with(['#', '/', '*']);
    match text.split(['\r', '\n']).map(str::trim).find(|line| !is_comment(line)) {
        None => Err("holds no settings".into()),
        Some(first) if first.starts_with(['{', '[']) => parse_json(text),
        Some(first) if first.starts_with("```") => Err("starts with a Markdown fence; remove the ``` lines".into()),
        Some(first) if first.starts_with("---") || first.starts_with("apiVersion:") => {
            Err("is YAML; write the connector's keys as JSON or .properties".into())
        }
        Some(_) => parse_properties(text),
    }
}

pub(super) fn parse_properties(text: &str) -> Result<Properties, String> {
    let mut properties = Properties::new();
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| drop(properties.insert(key, value)))
        // The crate's own message may quote the line, and so a secret.
        .map_err(|error| {
            format!(
                "line {} has a broken \\u escape; write the character itself, or \\\\ for a backslash",
                error.line_number().unwrap_or(0)
            )
        })?;
    Ok(properties)
}

fn parse_json(text: &str) -> Result<Properties, String> {
    let document: Value = serde_json::from_reader(json_comments::StripComments::new(text.as_bytes()))
        .map_err(|error| format!("is not valid JSON: {error}"))?;
    let Some(config) = document.get("config") else { return flatten(&document) };
    let mut properties = flatten(config)?;
    if let Some(name) = document["name"].as_str() {
        properties.insert("name".into(), name.into());
    }
    Ok(properties)
}

fn flatten(object: &Value) -> Result<Properties, String> {
    let mut properties = Properties::new();
    for (key, value) in object.as_object().ok_or("must hold one object of keys and values")? {
        let text = match value {
            Value::Null => continue,
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            _ if key.starts_with(['_', '#', '/']) => continue,
            _ => {
                return Err(format!(
                    "{key}: must be a string, a number or a boolean; write a list as one string with commas"
                ));
            }
        };
        properties.insert(key.trim().into(), text);
    }
    Ok(properties)
}
