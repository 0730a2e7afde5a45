//! The tables' JSON, cut between tables where it can be, so that a change to one table changes few pages.

use std::sync::Arc;

use serde_json::json;

use super::form::Form;
use super::stored;
use crate::model::captured::CapturedTables;

const PAGE_BYTES: usize = 256 << 10;
const GROUP_TABLES: usize = 32;

/// Remembers the last text of each group of tables.
#[derive(Default)]
pub struct Pagination {
    tables: Arc<CapturedTables>,
    groups: Vec<String>,
}

impl Pagination {
    pub fn pages(&mut self, tables: &Arc<CapturedTables>) -> Vec<&str> {
        let before = std::mem::replace(&mut self.tables, tables.clone());
        let (before, now) = (Vec::from_iter(before.iter()), Vec::from_iter(tables.iter()));
        let (count, mut old) = (now.len().div_ceil(GROUP_TABLES), before.chunks(GROUP_TABLES));
        let has_same_end = self.groups.len() == count;
        self.groups.resize(count, String::new());
        for (number, (group, text)) in now.chunks(GROUP_TABLES).zip(&mut self.groups).enumerate() {
            if old.next() != Some(group) || !has_same_end {
                let entries: Vec<_> =
                    group.iter().map(|(oid, it)| format!("\"{oid}\":{}", json!(stored::Table::of(it)))).collect();
                let (start, end) = (if number == 0 { '{' } else { ',' }, if number + 1 == count { "}" } else { "" });
                *text = format!("{start}{}{end}", entries.join(","));
            }
        }
        let mut pages = Vec::new();
        for mut rest in self.groups.iter().map(String::as_str) {
            while !rest.is_empty() {
                let (page, after) = rest.split_at(rest.floor_char_boundary(PAGE_BYTES));
                pages.push(page);
                rest = after;
            }
        }
        pages
    }
}
