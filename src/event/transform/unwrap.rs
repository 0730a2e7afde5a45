//! `ExtractNewRecordState`: the row without its envelope.

use super::{Probes, required};
use crate::config::transforms::{Added, OnDelete, Unwrap};
use crate::error::{Result, fatal};
use crate::event::template::{Node, Template};

pub fn apply(options: &Unwrap, mut record: Template, probes: &mut Probes<'_>) -> Result<Option<Template>> {
    if record.value.as_ref().is_none_or(Node::is_null) {
        for added in &options.headers {
            let value = if added.field == "op" { Node::string("d") } else { Node::string("").optional().null() };
            record.headers.push((added.name.clone(), value));
        }
        return Ok(options.keep_tombstones.then_some(record));
    }
    let Some(envelope) = record.envelope().cloned() else { return Ok(Some(record)) };
    let (before, after) = (required(&envelope, "before")?, required(&envelope, "after")?);
    let is_delete = after.is_null();
    if record.operation().as_deref() == Some("t") || is_delete && options.on_delete == OnDelete::Drop {
        return Ok(None);
    }
    for added in &options.headers {
        record.headers.push((added.name.clone(), look_up(&envelope, added)?));
    }
    let row = if is_delete { before } else { after };
    if let Some(field) = &options.route_by {
        let topic = probes.text(&required(&row, field)?);
        record.topic = topic
            .ok_or_else(|| fatal!("the column {field} of route.by.field is null in a row; choose a NOT NULL column"))?;
    }
    if is_delete && options.on_delete == OnDelete::Tombstone {
        return Ok(Some(Template { value: None, ..record }));
    }
    let mut fields = row.fields().unwrap_or_default();
    if options.on_delete == OnDelete::Rewrite {
        fields.push(("__deleted".into(), Node::string(if is_delete { "true" } else { "false" }).optional()));
    }
    for added in &options.fields {
        fields.push((added.name.clone(), look_up(&envelope, added)?));
    }
    let mut value = Node::record(row.schema, fields);
    value.schema.optional = false;
    Ok(Some(Template { value: Some(value), ..record }))
}

fn look_up(envelope: &Node, added: &Added) -> Result<Node> {
    let parent = added.parent.as_deref().or(match added.field.as_str() {
        "op" | "ts_ms" | "ts_us" | "ts_ns" => None,
        "id" | "total_order" | "data_collection_order" => Some("transaction"),
        _ => Some("source"),
    });
    let parent = parent.map_or_else(|| Ok(envelope.clone()), |name| required(envelope, name))?;
    Ok(required(&parent, &added.field)?.optional())
}
