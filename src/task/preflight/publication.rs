//! Where the publication streams less than the configuration asks for.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::config::{Config, IdentitySetting};
use crate::error::Result;
use crate::findings::some_of;
use crate::postgres::catalog::{Candidate, Catalog};
use crate::postgres::identity::IdentityChange;
use crate::postgres::publication::{Change, Publication, partial_leaves};

/// Tables that are named one by one.
const SHOWN: usize = 20;

/// Warnings, as things will stand once `change` and `identities` are applied.
pub async fn shortfalls(
    catalog: Catalog<'_>,
    config: &Config,
    candidates: &[Candidate],
    change: &Change,
    identities: &[IdentityChange],
) -> Result<Vec<String>> {
    let names: HashMap<_, _> = candidates.iter().map(|table| (table.oid, &table.name)).collect();
    // Those that are refused have words of their own.
    let refused: HashSet<_> = change.tables.iter().collect();
    let left_out = change.left_out.iter().filter(|table| !refused.contains(&table.oid)).take(SHOWN);
    let mut warnings: Vec<_> = left_out
        .map(|table| format!("{} is not captured, because {}; {}", names[&table.oid], table.reason, table.remedy))
        .collect();

    if let Some(found) = Publication::find(catalog).await?.filter(|_| !change.widens) {
        // A skipped TRUNCATE must still be streamed, to mark its table, wherever topics are to hold their tables.
        let lacks =
            if change.sends_old_rows { found.omitted.join(", ") } else { found.lacks(&config.capture).join(", ") };
        let name = catalog.publication;
        warnings.extend(
            (!lacks.is_empty()).then(|| {
                format!("the publication {name} leaves out {lacks}, so topics will not replay to their tables")
            }),
        );
    }

    let mut by_root = BTreeMap::<_, Vec<_>>::new();
    for leaf in partial_leaves(catalog.connection, &change.tables).await? {
        let is_due = |due: &IdentityChange| due.oid == leaf.oid && due.setting == IdentitySetting::Full;
        if change.sends_old_rows && !identities.iter().any(is_due) {
            by_root.entry(leaf.root).or_default().push(leaf.name);
        }
    }
    warnings.extend(by_root.into_iter().map(|(root, leaves)| {
        let sql: Vec<_> = leaves.iter().map(|leaf| format!("ALTER TABLE {} REPLICA IDENTITY FULL;", leaf.pasteable())).collect();
        format!(
            "{root} has REPLICA IDENTITY FULL, but its partitions do not inherit that, so `before` holds no more than the key for rows of {}; run: {}",
            some_of(&leaves),
            sql.join(" ")
        )
    }));
    Ok(warnings)
}
