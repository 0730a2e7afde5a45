//! Tables and types, from the catalog.

pub mod history;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;

use super::Connection;
use crate::config::Capture;
use crate::error::Result;
use crate::model::{Column, Leaf, Oid, PgType, Table, TableName, TypeKind};
use crate::unstreamed::fingerprint::Fingerprint;

#[derive(Clone, Deserialize)]
pub struct Candidate {
    pub oid: Oid,
    pub name: TableName,
    pub partitioned: bool,
    pub published: bool,
    pub unlogged: bool,
    /// The transaction that last wrote its catalog row.
    pub xmin: u32,
    /// The partitioned tables above it.
    pub ancestors: Vec<Oid>,
    /// The filter admits it, or names one of its ancestors.
    #[serde(skip)]
    pub wanted: bool,
}

impl Candidate {
    pub fn is_captured(&self) -> bool {
        self.wanted && self.published && !self.unlogged
    }
}

#[derive(Deserialize)]
pub struct TypeRow {
    oid: Oid,
    name: String,
    kind: char,
    /// An array's element, or a domain's base.
    inner: Oid,
    modifier: i32,
    labels: Vec<String>,
}

fn resolve(oid: Oid, rows: &HashMap<Oid, TypeRow>) -> Arc<PgType> {
    let Some(row) = rows.get(&oid) else { return Arc::new(PgType { oid, ..PgType::default() }) };
    let kind = match row.kind {
        'd' => TypeKind::Domain { base: resolve(row.inner, rows), modifier: row.modifier },
        'e' => TypeKind::Enum(row.labels.clone()),
        'b' if row.inner != 0 => TypeKind::Array(resolve(row.inner, rows)),
        'b' | 'r' => TypeKind::Named,
        _ => TypeKind::Other,
    };
    Arc::new(PgType { oid, name: row.name.clone(), kind })
}

/// `rows` are those of `types.sql`.
pub fn set_types<'a>(columns: impl IntoIterator<Item = &'a mut Column>, rows: Vec<TypeRow>) {
    let (rows, mut types) = (rows.into_iter().map(|row| (row.oid, row)).collect(), HashMap::new());
    for column in columns {
        column.ty = types.entry(column.type_oid).or_insert_with_key(|oid| resolve(*oid, &rows)).clone();
    }
}

/// Sets [`Candidate::wanted`].
pub fn apply_filter(tables: &mut [Candidate], capture: &Capture) {
    let named: HashSet<_> =
        tables.iter().filter(|table| table.partitioned && capture.names(&table.name)).map(|table| table.oid).collect();
    for table in tables {
        table.wanted = capture.admits(&table.name) || table.ancestors.iter().any(|ancestor| named.contains(ancestor));
    }
}

macro_rules! with_listings {
    ($($file:literal),+) => {
        concat!(include_str!("sql/listings.sql"), $(include_str!($file)),+)
    };
}

/// The catalog, as one publication presents it.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    pub connection: &'a Connection,
    pub publication: &'a str,
}

impl Catalog<'_> {
    /// The tables that a publication can hold, in order of schema and name.
    pub async fn candidates(self, capture: &Capture) -> Result<Vec<Candidate>> {
        Ok(self.all_tables(capture).await?.into_iter().filter(|table| !table.unlogged).collect())
    }

    /// Those and the unlogged ones.
    pub async fn all_tables(self, capture: &Capture) -> Result<Vec<Candidate>> {
        self.some_tables(capture, None).await
    }

    /// The same, of these tables if any are named.
    pub async fn some_tables(self, capture: &Capture, oids: Option<&[Oid]>) -> Result<Vec<Candidate>> {
        let mut all: Vec<Candidate> =
            self.connection.json(with_listings!("sql/candidates.sql"), &[&self.publication, &oids]).await?;
        apply_filter(&mut all, capture);
        all.retain(|table| oids.is_none_or(|oids| oids.contains(&table.oid)));
        capture.backtracking.check()?;
        Ok(all)
    }

    pub async fn fingerprints(self, oids: &[Oid]) -> Result<Vec<Fingerprint>> {
        self.connection.json(with_listings!("sql/tree.sql", "sql/fingerprints.sql"), &[&self.publication, &oids]).await
    }

    /// Those that still exist, in order of schema and name.
    pub async fn tables(self, oids: &[Oid]) -> Result<Vec<Table>> {
        let sql = with_listings!("sql/tree.sql", "sql/tables.sql");
        self.complete(self.connection.json(sql, &[&self.publication, &oids]).await?).await
    }

    /// A partitioned table whose partitions are taken to be all like `leaf`, and so are not looked at.
    pub async fn root(self, oid: Oid, leaf: Leaf) -> Result<Option<Table>> {
        let sql = with_listings!("sql/root.sql", "sql/tables.sql");
        let found: Option<Table> = self.connection.json(sql, &[&self.publication, &vec![oid]]).await?.pop();
        Ok(self.complete(Vec::from_iter(found.map(|table| Table { leaves: vec![leaf], ..table }))).await?.pop())
    }

    async fn complete(self, mut tables: Vec<Table>) -> Result<Vec<Table>> {
        self.fill_types(tables.iter_mut().flat_map(|table| &mut table.columns).collect()).await?;
        tables.iter_mut().for_each(Table::identify_by_leaves);
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tables)
    }

    async fn fill_types(self, columns: Vec<&mut Column>) -> Result<()> {
        let oids = Vec::from_iter(columns.iter().map(|column| column.type_oid).collect::<HashSet<_>>());
        if !oids.is_empty() {
            set_types(columns, self.connection.json(include_str!("sql/types.sql"), &[&oids]).await?);
        }
        Ok(())
    }

    /// Each of these types. One that has been dropped has no name.
    pub async fn types(self, oids: impl Iterator<Item = Oid>) -> Result<BTreeMap<Oid, Arc<PgType>>> {
        let mut columns: Vec<_> = oids.map(|type_oid| Column { type_oid, ..Column::default() }).collect();
        self.fill_types(columns.iter_mut().collect()).await?;
        Ok(columns.into_iter().map(|column| (column.type_oid, column.ty)).collect())
    }

    /// The type that a Type message names. For a domain, that is the one beneath it.
    pub async fn base_type(self, name: &TableName) -> Result<Option<Arc<PgType>>> {
        const SQL: &str = "
            SELECT to_json(t.oid::int8)::text FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
            WHERE nspname = coalesce(nullif($1::text, ''), 'pg_catalog') AND typname = $2::text AND typtype = 'b'";
        let oids: Vec<Oid> = self.connection.json(SQL, &[&name.schema, &name.table]).await?;
        Ok(self.types(oids.into_iter()).await?.into_values().next())
    }
}
