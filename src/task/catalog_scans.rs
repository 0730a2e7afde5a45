//! Reading the catalog for the engine's scans and probes.

use std::collections::HashMap;
use std::sync::Arc;

use super::conditions::{self, Tables};
use super::preflight::PAGE;
use super::source::{LOCK_TIMEOUT, Source};
use crate::config::{Config, ReadOrder};
use crate::engine::action::{CatalogScan, Probe, Probed, Scope, TableFacts};
use crate::error::Result;
use crate::metrics::Metrics;
use crate::model::captured::CapturedTables;
use crate::model::{Oid, Table};
use crate::postgres::Connection;
use crate::postgres::catalog::{Candidate, Catalog};
use crate::snapshot::blocks::{Storage, may_prefer_blocks};

/// The connection for all that the stream does not wait for, and what it remembers between scans.
pub struct Background {
    pub connection: Arc<Connection>,
    /// As the last scan of all tables found them, until they are reported.
    tables: Option<Tables>,
    last_failure: Option<String>,
}

impl Background {
    /// It shares the control connection until there is a stream to hold up.
    pub fn new(source: &Source) -> Self {
        Self { connection: source.control.clone(), tables: None, last_failure: None }
    }

    pub async fn leave_control(&mut self, source: &Source) -> Result<()> {
        if Arc::ptr_eq(&self.connection, &source.control) {
            let connection = source.factory.connect().await?;
            connection.run(LOCK_TIMEOUT).await?;
            self.connection = connection.into();
        }
        Ok(())
    }

    /// First adds the wanted tables to a publication that pgwake keeps.
    pub async fn scan_all(&mut self, source: &Source, config: &Config) -> Result<CatalogScan> {
        let (catalog, before) = (source.catalog_on(&self.connection), self.connection.mvcc_snapshot().await?);
        let mut tables = Tables::read(catalog, config, source.publication_mode).await?;
        if tables.change.is_needed() && !tables.change.creates && !self.connection.is_standby {
            let failure = tables.change.apply(&self.connection, &source.server).await.err().map(|error| error.message);
            failure.iter().filter(|_| failure != self.last_failure).for_each(|why| tracing::warn!("{why}"));
            self.last_failure = failure;
            tables = Tables::read(catalog, config, source.publication_mode).await?;
        }
        let found = finish_scan(catalog, before, tables.logged.iter().chain(&tables.unlogged).collect()).await;
        self.tables = Some(tables);
        found
    }

    pub async fn report_uncaptured(
        &mut self,
        (source, config, metrics): (&Source, &Config, &Metrics),
        captured: &CapturedTables,
        stuck: Vec<Oid>,
    ) -> Result<()> {
        let mut found = self.tables.take().map(|tables| tables.not_captured(config, captured)).unwrap_or_default();
        let catalog = source.catalog_on(&self.connection);
        found.extend(conditions::unreadable(catalog, &source.server, config, captured, stuck.into_iter()).await?);
        let before = std::mem::replace(&mut metrics.lock().not_captured, found.clone().into());
        let before: HashMap<_, _> = before.iter().map(|table| (table.oid, table)).collect();
        for table in found.iter().filter(|table| before.get(&table.oid) != Some(table)) {
            tracing::warn!(table = table.name, "{table}");
        }
        Ok(())
    }
}

pub async fn scan(catalog: Catalog<'_>, config: &Config, scope: &Scope) -> Result<CatalogScan> {
    let oids = if let Scope::Tables(oids) = scope { Some(Vec::from_iter(oids.iter().copied())) } else { None };
    let before = catalog.connection.mvcc_snapshot().await?;
    let tables = catalog.some_tables(&config.capture, oids.as_deref()).await?;
    finish_scan(catalog, before, tables.iter().collect()).await
}

async fn finish_scan(
    catalog: Catalog<'_>,
    before: crate::model::MvccSnapshot,
    tables: Vec<&Candidate>,
) -> Result<CatalogScan> {
    let captured: Vec<_> = tables.iter().filter(|table| table.is_captured()).map(|table| table.oid).collect();
    Ok(CatalogScan {
        before,
        tables: tables.iter().map(|table| (table.oid, table.published && !table.unlogged)).collect(),
        fingerprints: catalog.fingerprints(&captured).await?,
        publication: catalog.publication_options().await?,
        after: catalog.connection.mvcc_snapshot().await?,
    })
}

pub async fn probe(catalog: Catalog<'_>, probe: Probe) -> Result<Probed> {
    let mut probed = Probed { labels: catalog.label_writers(&Vec::from_iter(probe.enums)).await?, ..Probed::default() };
    for oids in probe.descriptions.chunks(PAGE) {
        probed.tables.extend(catalog.tables(oids).await?);
        probed.histories.extend(catalog.histories(oids).await?);
    }
    for relation in probe.samples {
        probed.samples.extend(catalog.sample(relation).await?.map(|sample| (relation, sample)));
    }
    for (oid, name) in probe.has_rows {
        probed.has_rows.extend(catalog.has_rows(&name).await?.map(|has_rows| (oid, has_rows)));
    }
    if let Some((kinds, relations)) = probe.changed_by {
        probed.changed = catalog.changed_by(kinds, &relations).await?;
    }
    if probe.reconnect && catalog.depends_on_partitions().await? {
        probed.reconnect_at = Some(catalog.connection.high_watermark().await?);
    }
    Ok(probed)
}

pub async fn describe(
    catalog: Catalog<'_>,
    oid: Oid,
    query: Option<String>,
    order: ReadOrder,
) -> Result<Option<TableFacts>> {
    let fingerprint = catalog.fingerprints(&[oid]).await?.pop();
    let Some((fingerprint, table)) = fingerprint.zip(catalog.tables(&[oid]).await?.pop()) else { return Ok(None) };
    let query_columns = match query {
        Some(query) => {
            let columns = catalog.connection.columns_of(&query).await;
            columns.map_err(|error| error.context(format!("snapshot.select.statement.overrides.{}", table.name)))?
        }
        None => Vec::new(),
    };
    let leaves: Vec<_> = fingerprint.files.iter().map(|(leaf, _)| *leaf).collect();
    let storage = match may_prefer_blocks(order, &table) {
        true => catalog.connection.storage(&table, &leaves).await?,
        false => Storage::default(),
    };
    Ok(Some(TableFacts { fingerprint, table, query_columns, storage }))
}

pub async fn describe_all(catalog: Catalog<'_>, oids: &[Oid]) -> Result<Vec<TableFacts>> {
    let mut fingerprints: HashMap<_, _> =
        catalog.fingerprints(oids).await?.into_iter().map(|it| (it.oid, it)).collect();
    let facts = |table: Table| {
        Some(TableFacts { fingerprint: fingerprints.remove(&table.oid)?, table, ..TableFacts::default() })
    };
    Ok(catalog.tables(oids).await?.into_iter().filter_map(facts).collect())
}
