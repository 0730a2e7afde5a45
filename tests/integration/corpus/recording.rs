//! Writes a case's `pgoutput.jsonl`, from which the unit tests replay it with no server.

use std::collections::BTreeMap;
use std::io::Read;

use postgres::Client;
use postgres::types::ToSql;
use serde_json::{Value, json};

use crate::support::{Case, column};

const PUBLICATION: &str = "dbz_publication";
const SESSION: &str = "SET search_path = ''; SET TimeZone = 'UTC'; SET DateStyle = 'ISO, MDY'; SET lc_monetary = 'C'";

macro_rules! sql {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../../src/postgres/sql/", $name, ".sql"))),+)
    };
}

pub struct Recording {
    client: Client,
    slot: String,
    /// A line leaves out what is as in the line before.
    last: BTreeMap<&'static str, Value>,
    pub lines: String,
}

impl Recording {
    pub fn start(case: &Case) -> Self {
        let (mut client, slot) = (case.connect(), format!("{}_recording", case.name));
        column(
            &mut client,
            &format!("{SESSION}; SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput', true)"),
        );
        let mut this = Self { client, slot, last: BTreeMap::new(), lines: String::new() };
        this.add_line();
        this
    }

    fn json(&mut self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Vec<Value> {
        let rows = self.client.query(sql, parameters).unwrap();
        rows.iter().map(|row| serde_json::from_str(row.get(0)).unwrap()).collect()
    }

    fn copy(&mut self, table: &Value) -> String {
        let quote = |name: &Value| format!("\"{}\"", name.as_str().unwrap().replace('"', "\"\""));
        let columns: Vec<_> = table["columns"].as_array().unwrap().iter().map(|it| quote(&it["name"])).collect();
        let key = table["indexes"].as_array().unwrap().iter().find(|index| index["primary"] == true);
        let order =
            key.map_or(vec!["ctid".into()], |key| key["columns"].as_array().unwrap().iter().map(quote).collect());
        let name = format!("{}.{}", quote(&table["name"]["schema"]), quote(&table["name"]["table"]));
        let sql = format!("COPY (SELECT {} FROM {name} ORDER BY {}) TO STDOUT", columns.join(", "), order.join(", "));
        let mut text = String::new();
        self.client.copy_out(&sql).unwrap().read_to_string(&mut text).unwrap();
        text
    }

    /// The messages since the last line, and the catalog and the rows as they are now.
    pub fn add_line(&mut self) {
        let number = |value: &Value| value.as_u64().unwrap() as u32;
        let candidates = self.json(sql!("listings", "candidates"), &[&PUBLICATION, &None::<Vec<u32>>]);
        let oids: Vec<_> =
            candidates.iter().filter(|it| it["published"] == true).map(|it| number(&it["oid"])).collect();
        let tables = self.json(sql!("listings", "tree", "tables"), &[&PUBLICATION, &oids]);
        let columns = tables.iter().flat_map(|table| table["columns"].as_array().unwrap());
        let types: Vec<_> = columns.map(|column| number(&column["type_oid"])).collect();
        let rows: Value = tables.iter().map(|table| (table["oid"].to_string(), self.copy(table))).collect();
        let messages = format!(
            "SELECT json_build_array(lsn - '0/0', encode(data, 'hex'))::text FROM pg_logical_slot_get_binary_changes(
                 '{}', NULL, NULL, 'proto_version', '1', 'publication_names', '{PUBLICATION}', 'messages', 'true')",
            self.slot
        );
        let mut line = json!({ "messages": self.json(&messages, &[]) });
        let now = "SELECT json_build_array(pg_current_wal_insert_lsn() - '0/0', pg_current_snapshot()::text)::text";
        line["now"] = self.json(now, &[]).remove(0);
        for (name, value) in [
            ("candidates", candidates.into()),
            ("fingerprints", self.json(sql!("listings", "tree", "fingerprints"), &[&PUBLICATION, &oids]).into()),
            ("histories", self.json(sql!("history"), &[&oids]).into()),
            ("tables", tables.into()),
            ("types", self.json(sql!("types"), &[&types]).into()),
            ("rows", rows),
        ] {
            if self.last.insert(name, value.clone()).as_ref() != Some(&value) {
                line[name] = value;
            }
        }
        self.lines += &format!("{line}\n");
    }
}
