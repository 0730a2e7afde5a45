//! An offset that Debezium wrote, as the checkpoint from which pgwake goes on.
//!
//! Debezium stores the position of its last record, `lsn`, beside the end of the last commit that it
//! saw before that record, `lsn_commit`. Transactions interleave in the log, so only `lsn_commit` is
//! a place to stream from, and `lsn` says something only about the transaction `txId`.

use serde_json::Value;

use crate::model::Lsn;
use crate::model::checkpoint::Checkpoint;
use crate::model::takeover::{Takeover, Unfinished};

pub fn decode(offset: &Value) -> Result<Checkpoint, String> {
    let number = |field: &str| match &offset[field] {
        Value::Null => Ok(None),
        value => value.as_u64().map(Some).ok_or(format!("{field} must be a whole number")),
    };
    let change = Lsn(number("lsn")?.ok_or("it has no lsn")?);
    let unfinished = unfinished(offset);
    // Before 2.2 there is no messageType, and only lsn_proc tells a change from a snapshot's row.
    let is_inside = match offset["messageType"].as_str() {
        Some(kind) => kind != "COMMIT",
        None => number("lsn_proc")?.is_some() && number("lsn_commit")? != Some(change.0),
    };
    let xid = number("txId")?.filter(|_| is_inside && unfinished != Unfinished::FirstSnapshot).map(|xid| xid as u32);
    // With no change processed, `lsn` is where a snapshot was taken, or where an operator wants to go on.
    let is_start =
        number("lsn_proc")?.is_none() && offset["messageType"].is_null() && unfinished != Unfinished::FirstSnapshot;
    let start = number("lsn_commit")?.map(Lsn).or(is_start.then_some(change)).unwrap_or_default();
    let mut checkpoint = Checkpoint::of_takeover(Takeover { xid, change, until: Lsn(0), unfinished }, start);
    checkpoint.position.last_time = offset["ts_usec"].as_i64();
    Ok(checkpoint)
}

fn unfinished(offset: &Value) -> Unfinished {
    let is_complete = offset["snapshot_completed"] == true || offset["last_snapshot_record"] == true;
    match (&offset["snapshot"], offset["incremental_snapshot_collections"].as_str()) {
        (kind, _) if (kind == "INITIAL" || kind == true || kind == "true") && !is_complete => Unfinished::FirstSnapshot,
        (_, Some(list)) if !list.is_empty() => Unfinished::Again(collections(list)),
        (kind, _) if kind == "BLOCKING" && !is_complete => Unfinished::Unnamed,
        _ => Unfinished::Nothing,
    }
}

/// A JSON list, or before 2.1 names with commas between them.
fn collections(list: &str) -> Vec<(String, Option<String>)> {
    let Ok(Value::Array(entries)) = serde_json::from_str(list) else {
        return list.split(',').map(|name| (name.trim().into(), None)).collect();
    };
    let entry = |entry: &Value| {
        let field = |name: &str| entry[format!("incremental_snapshot_collections_{name}")].as_str().map(String::from);
        Some((field("id")?, field("additional_condition").filter(|filter| !filter.trim().is_empty())))
    };
    entries.iter().filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(offset: &Value) -> (u64, Option<u32>, Unfinished) {
        let checkpoint = decode(offset).unwrap();
        let takeover = checkpoint.state.takeover.unwrap();
        (checkpoint.position.lsn.0, takeover.xid, takeover.unfinished)
    }

    #[test]
    fn the_stream_starts_at_the_last_commit_even_if_the_change_is_older() {
        let offset = json!({ "lsn_proc": 52, "messageType": "INSERT", "lsn_commit": 84, "lsn": 52, "txId": 731 });
        assert_eq!(read(&offset), (84, Some(731), Unfinished::Nothing));
        let offset = json!({ "lsn_proc": 84, "messageType": "COMMIT", "lsn_commit": 84, "lsn": 84, "txId": 731 });
        assert_eq!(read(&offset), (84, None, Unfinished::Nothing));
        assert_eq!(read(&json!({ "lsn": 84, "txId": 731 })), (84, None, Unfinished::Nothing));
        let offset = json!({ "lsn_proc": 84, "messageType": "INSERT", "lsn": 84, "txId": 731 });
        assert_eq!(read(&offset), (0, Some(731), Unfinished::Nothing));
    }

    #[test]
    fn unfinished_snapshots_of_each_release_are_pending() {
        let unfinished = |mut offset: Value| {
            offset["lsn"] = 1.into();
            read(&offset).2
        };
        assert_eq!(
            unfinished(json!({ "snapshot": "INITIAL", "snapshot_completed": false })),
            Unfinished::FirstSnapshot
        );
        assert_eq!(unfinished(json!({ "snapshot": "INITIAL", "snapshot_completed": true })), Unfinished::Nothing);
        assert_eq!(unfinished(json!({ "snapshot": true, "last_snapshot_record": false })), Unfinished::FirstSnapshot);
        assert_eq!(unfinished(json!({ "snapshot": true, "last_snapshot_record": true })), Unfinished::Nothing);
        let list = json!([{
            "incremental_snapshot_collections_id": "public.a",
            "incremental_snapshot_collections_additional_condition": "id > 5",
        }]);
        assert_eq!(
            unfinished(json!({ "snapshot": "INCREMENTAL", "incremental_snapshot_collections": list.to_string() })),
            Unfinished::Again(vec![("public.a".into(), Some("id > 5".into()))])
        );
        assert_eq!(
            unfinished(json!({ "incremental_snapshot_collections": "public.a,public.b" })),
            Unfinished::Again(vec![("public.a".into(), None), ("public.b".into(), None)])
        );
    }

    #[test]
    fn what_is_no_offset_of_debeziums_is_refused() {
        for offset in [json!({}), json!([]), json!({ "lsn": "0/16" }), json!({ "lsn": 1, "lsn_commit": -1 })] {
            assert!(decode(&offset).is_err(), "{offset}");
        }
    }
}
