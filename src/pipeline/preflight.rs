//! Everything that can be checked in PostgreSQL before anything is created.

use std::sync::Arc;

use crate::config::{Config, PublicationMode, SnapshotMode};
use crate::error::{Error, Kind, Result};
use crate::event::Encoder;
use crate::model::batch::Route;
use crate::model::{Oid, Table, quote};
use crate::postgres::catalog::Catalog;
use crate::postgres::publication::{Change, Publication};
use crate::postgres::server::Server;
use crate::snapshot::requirements;

/// Tables described in one query.
pub const PAGE: usize = 500;

pub struct Preflight {
    pub change: Change,
    pub routes: Vec<Arc<Route>>,
    /// Tables that a snapshot could not read, each with the remedy.
    pub unreadable: Vec<(Oid, String)>,
}

pub async fn check(
    catalog: Catalog<'_>,
    server: &Server,
    config: &Config,
    mode: PublicationMode,
    encoder: &Encoder,
) -> Result<Preflight> {
    let candidates = catalog.candidates(&config.capture).await?;
    let change = Change::plan(catalog, &candidates, &config.capture, mode).await?;
    let (mut problems, mut warnings) = (Vec::new(), Vec::from_iter(change.notice.clone()));
    if config.snapshot.incremental && catalog.connection.is_standby && config.snapshot.mode != SnapshotMode::NoData {
        problems.push("scan.incremental.snapshot.enabled: a standby cannot tell which transactions a chunk saw; connect to the primary, or set this to false".into());
    }
    if change.tables.is_empty() {
        warnings.push(format!(
            "no table is captured: none is both in the publication {} and admitted by the table and schema filters",
            catalog.publication
        ));
    }
    let is_streamed = |oid: &Oid| change.tables.contains(oid);
    for table in candidates
        .iter()
        .filter(|table| {
            table.wanted && !table.partitioned && !is_streamed(&table.oid) && !table.ancestors.iter().any(is_streamed)
        })
        .take(20)
    {
        let (name, publication) = (table.name.pasteable(), quote(catalog.publication));
        warnings.push(format!("{} is not captured, because the publication does not stream it by that name; to add it, run: ALTER PUBLICATION {publication} ADD TABLE {name};", table.name));
    }
    if let Some(omitted) =
        Publication::find(catalog).await?.map(|found| found.omitted).filter(|omitted| !omitted.is_empty())
    {
        warnings.push(format!(
            "the publication {} leaves out {}, so topics will not fold to their tables",
            catalog.publication,
            omitted.join(", ")
        ));
    }

    let (mut keyed, mut routes, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    for oids in change.tables.chunks(PAGE) {
        for mut table in catalog.tables(oids).await? {
            if change.adds_generated {
                table.generated.clear();
            }
            unreadable.extend(read_obstacle(&table, server).map(|remedy| (table.oid, remedy)));
            let checked = encoder.plan(table).and_then(|plan| Ok((encoder.preview(&plan)?, plan)));
            match checked {
                Ok((route, plan)) => {
                    let left_out = plan.unmapped_columns(&config.events);
                    if !left_out.is_empty() {
                        warnings.push(format!("{}: the columns {} are left out, as Debezium has no mapping for their types; see include.unknown.datatypes", plan.origin(), left_out.join(", ")));
                    }
                    routes.extend(route.filter(|route| route.keys_repeat));
                    keyed.push((plan.table().clone(), plan.key().clone()));
                }
                Err(error) => problems.push(error.message),
            }
        }
    }
    let findings = requirements::check(&keyed.iter().map(|(table, key)| (table, key)).collect::<Vec<_>>(), config);
    problems.extend(findings.problems);
    // A table that lacks an identity may be named for both reasons; its statement is shown once.
    let is_new = |refusal: &&String| {
        refusal.split_once("run: ").is_none_or(|(_, sql)| !problems.iter().any(|problem| problem.contains(sql)))
    };
    let refused: Vec<_> = change.refused.iter().filter(is_new).cloned().collect();
    if change.creates {
        problems.extend(refused)
    } else {
        warnings.extend(refused)
    }
    Error::all(Kind::Config, &problems)?;
    warnings.iter().chain(&findings.warnings).for_each(|warning| tracing::warn!("{warning}"));
    Ok(Preflight { change, routes, unreadable })
}

fn read_obstacle(table: &Table, server: &Server) -> Option<String> {
    let (name, user) = (table.name.pasteable(), quote(&server.user));
    if !table.readable {
        let schema = quote(&table.name.schema);
        Some(format!(
            "the role {} may not read {}; run: GRANT SELECT ON {name} TO {user}; GRANT USAGE ON SCHEMA {schema} TO {user};",
            server.user, table.name
        ))
    } else {
        table.row_security.then(|| format!("row security would hide rows of {} from the snapshot, but not from the stream; run: ALTER ROLE {user} BYPASSRLS;", table.name))
    }
}
