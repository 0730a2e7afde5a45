//! The differences between one topic's records and the recorded ones.
//!
//! The unit tests that replay the cases with no server include this file too.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Map, Value, json};

use super::avro;

pub const DIFFERENCES: &str = include_str!("../../debezium/differences.tsv");

pub struct Published {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<String>)>,
}

/// The records of an `events.jsonl`.
pub fn by_topic(events: &str) -> BTreeMap<String, Vec<Value>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    for event in events.filter(|event| event.get("error").is_none()) {
        topics.entry(event["topic"].as_str().unwrap().into()).or_default().push(event);
    }
    topics
}

/// `found` must be the case's lines of `differences.tsv`, without those of the id `restored`.
pub fn assert_listed(case: &str, found: &BTreeSet<String>, restored: &str) {
    let rows = DIFFERENCES.lines().skip(1).filter_map(|line| line.split_once('\t')).filter(|(id, _)| *id != restored);
    let listed: BTreeSet<_> =
        rows.filter_map(|(_, rest)| rest.strip_prefix(&format!("{case}\t"))).map(String::from).collect();
    let unlisted = found.difference(&listed).map(|line| format!("UNLISTED\t{case}\t{line}\n"));
    let gone = listed.difference(found).map(|line| format!("GONE\t{case}\t{line}\n"));
    assert!(*found == listed, "\n{}", unlisted.chain(gone).collect::<String>());
}

pub struct Recorded<'a> {
    /// By subject, in order of version.
    schemas: HashMap<String, Vec<String>>,
    schema_of: &'a dyn Fn(&[u8]) -> String,
}

/// A key or a value as pgwake published it.
struct Part {
    readable: Value,
    /// Without Confluent's header.
    bytes: Vec<u8>,
    schema: Option<String>,
}

impl<'a> Recorded<'a> {
    pub fn new(schemas_file: &str, schema_of: &'a dyn Fn(&[u8]) -> String) -> Self {
        let (mut schemas, mut subject) = (HashMap::<_, Vec<_>>::new(), "");
        for line in schemas_file
            .lines()
            .map(|line| line.trim_end_matches(','))
            .filter(|line| !["{", "}", "]", "{}"].contains(line))
        {
            match line.strip_suffix(": [") {
                Some(name) => subject = name.trim_matches('"'),
                None => schemas.entry(subject.to_string()).or_default().push(line.to_string()),
            }
        }
        Self { schemas, schema_of }
    }

    fn part(&self, bytes: Option<&[u8]>) -> Part {
        match bytes {
            None => Part { readable: Value::Null, bytes: Vec::new(), schema: None },
            Some(framed @ [0, ..]) => {
                let schema = (self.schema_of)(framed);
                Part {
                    readable: avro::decode_datum(&avro::parse_schema(&schema), &framed[5..]),
                    bytes: framed[5..].into(),
                    schema: Some(schema),
                }
            }
            Some(text) => {
                let json = serde_json::from_slice(text).ok().filter(Value::is_object);
                Part {
                    readable: json.unwrap_or_else(|| String::from_utf8_lossy(text).into()),
                    bytes: text.into(),
                    schema: None,
                }
            }
        }
    }

    /// Lines of `record`, a tab, and what pgwake has there.
    pub fn compare(&self, topic: &str, events: &[Value], records: &[Published]) -> BTreeSet<String> {
        let parts: Vec<_> = records
            .iter()
            .map(|record| [self.part(record.key.as_deref()), self.part(record.value.as_deref())])
            .collect();
        let payload = |value: &Value| value.get("payload").unwrap_or(value).clone();
        let identity =
            |key: &Value, value: &Value| (payload(value)["op"].as_str().unwrap_or("-").to_string(), payload(key));
        let theirs: Vec<_> = events.iter().map(|event| identity(&event["key"], &event["value"])).collect();
        let ours: Vec<_> = parts.iter().map(|[key, value]| identity(&key.readable, &value.readable)).collect();
        let mut lines = BTreeSet::new();
        for pair in align(&theirs, &ours) {
            match pair {
                (Some(i), Some(j)) => {
                    let (event, mut found) = (&events[i], Map::new());
                    for (side, part) in ["key", "value"].into_iter().zip(&parts[j]) {
                        let version = event[format!("{side}_version")].as_u64();
                        let schema =
                            version.map(|version| &self.schemas[&format!("{topic}-{side}")][version as usize - 1]);
                        if schema != part.schema.as_ref() {
                            let fields = changed_fields(
                                schema.map_or("null", |text| text),
                                part.schema.as_deref().unwrap_or("null"),
                            );
                            lines.insert(format!("{side} schema {}\t{fields}", version.unwrap_or(0)));
                        }
                        let before = found.len();
                        differences(side, &event[side], &part.readable, &mut found);
                        if found.len() == before && schema == part.schema.as_ref() && !same_bytes(event, side, part) {
                            found.insert(format!("{side} bytes"), hex::encode(&part.bytes).into());
                        }
                    }
                    differences("headers", &event["headers"], &json!(records[j].headers), &mut found);
                    if event.get("partition").is_some() {
                        differences("partition", &event["partition"], &records[j].partition.into(), &mut found);
                    }
                    if !found.is_empty() {
                        lines.insert(format!("{} {}\t{}", i + 1, theirs[i].0, Value::from(found)));
                    }
                }
                (Some(i), None) => _ = lines.insert(format!("{} {}\tnot published", i + 1, theirs[i].0)),
                (None, Some(j)) => {
                    lines.insert(format!("extra {}\t{}", ours[j].0, payload(&parts[j][1].readable)["after"]));
                }
                (None, None) => {}
            }
        }
        lines
    }
}

/// Pairs records of the same operation in order, preferring those of the same key.
fn align(theirs: &[(String, Value)], ours: &[(String, Value)]) -> Vec<(Option<usize>, Option<usize>)> {
    let gain = |i: usize, j: usize| (theirs[i].0 == ours[j].0).then(|| 1 + usize::from(theirs[i].1 == ours[j].1));
    let mut best = vec![vec![0; ours.len() + 1]; theirs.len() + 1];
    for (i, j) in (0..theirs.len()).rev().flat_map(|i| (0..ours.len()).rev().map(move |j| (i, j))) {
        best[i][j] = gain(i, j).map_or(0, |gain| gain + best[i + 1][j + 1]).max(best[i + 1][j]).max(best[i][j + 1]);
    }
    let (mut pairs, mut i, mut j) = (Vec::new(), 0, 0);
    while i < theirs.len() || j < ours.len() {
        let both = i < theirs.len()
            && j < ours.len()
            && gain(i, j).is_some_and(|gain| best[i][j] == gain + best[i + 1][j + 1]);
        let skips_theirs = i < theirs.len() && best[i][j] == best[i + 1][j];
        let pair = ((both || skips_theirs).then_some(i), (both || !skips_theirs).then_some(j));
        (i, j) = (i + usize::from(pair.0.is_some()), j + usize::from(pair.1.is_some()));
        pairs.push(pair);
    }
    pairs
}

fn matches(theirs: &Value, ours: &Value) -> bool {
    match (theirs, ours) {
        (Value::String(text), _) if text.contains("<volatile>") => !ours.is_null() && text.starts_with("<volatile>"),
        // The recording prints a float as a float. Its bytes are compared too.
        (Value::Number(a), Value::Number(b)) if a.is_f64() => {
            a.as_f64() == b.as_f64() || a.as_f64().map(|a| f64::from(a as f32)) == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| matches(a, b)),
        (Value::Object(a), Value::Object(b)) if a.contains_key("hex") => a.get("hex") == b.get("hex"),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| matches(a, b)))
        }
        _ => theirs == ours,
    }
}

fn differences(path: &str, theirs: &Value, ours: &Value, found: &mut Map<String, Value>) {
    match (theirs.as_object(), ours.as_object()) {
        _ if matches(theirs, ours) => {}
        (Some(a), Some(b)) if !b.contains_key("hex") && !b.contains_key("scale") => {
            for name in a.keys().chain(b.keys()) {
                let missing = json!("no such field");
                differences(
                    &format!("{path}.{name}"),
                    a.get(name).unwrap_or(&missing),
                    b.get(name).unwrap_or(&missing),
                    found,
                );
            }
        }
        _ => {
            let text = ours.to_string();
            let shown = if text.len() > 200 {
                format!("{} bytes of JSON: {}", text.len(), &text[..text.floor_char_boundary(30)]).into()
            } else {
                ours.clone()
            };
            found.insert(path.trim_start_matches("value.").into(), shown);
        }
    }
}

/// Whether the part has the exact bytes that the recording gives for it.
fn same_bytes(event: &Value, side: &str, part: &Part) -> bool {
    let given = |name: &str| event[name].as_str();
    let (hex, text) = (hex::encode(&part.bytes), String::from_utf8_lossy(&part.bytes));
    if let Some(whole) = given(&format!("{side}_hex")) {
        return whole == hex;
    }
    if let Some(whole) = given(&format!("{side}_text")) {
        return whole == text;
    }
    let rows = |suffix: &str| ["before", "after"].map(|row| given(&format!("{row}_{suffix}")));
    match (side, rows("hex"), rows("text")) {
        ("key", ..) | (_, [None, None], [None, None]) => true,
        (_, rows, [None, None]) => {
            hex.starts_with(&rows.map(|row| row.map_or("00".into(), |row| format!("02{row}"))).concat())
        }
        (_, _, [before, after]) => {
            let schema = event["value"]
                .get("schema")
                .map_or(String::new(), |schema| format!("{{\"schema\":{schema},\"payload\":"));
            text.starts_with(&format!(
                "{schema}{{\"before\":{},\"after\":{},",
                before.unwrap_or("null"),
                after.unwrap_or("null")
            ))
        }
    }
}

/// pgwake's form of each field of the row or key that differs; the whole text if none does.
fn changed_fields(theirs: &str, ours: &str) -> String {
    let fields = |text: &str| {
        let schema: Value = serde_json::from_str(text).unwrap();
        let row = if schema["name"] == "Envelope" { &schema["fields"][0]["type"][1] } else { &schema };
        row["fields"].as_array().cloned().unwrap_or_default()
    };
    let (their_fields, our_fields) = (fields(theirs), fields(ours));
    let changed = our_fields.iter().filter(|field| !their_fields.contains(field)).map(Value::to_string);
    let missing = their_fields.iter().filter(|field| our_fields.iter().all(|ours| ours["name"] != field["name"]));
    let all: Vec<_> = changed.chain(missing.map(|field| format!("no {}", field["name"]))).collect();
    if all.is_empty() { ours.into() } else { all.join(" ") }
}
