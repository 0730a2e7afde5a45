//! The tables and their rows, as some set of transactions has left them. Every column is an integer.

use std::collections::BTreeMap;

use crate::model::Oid;

/// The name that the filter leaves out.
pub const EXCLUDED: &str = "excluded";

pub const BLOCKS: u32 = 8;

/// The first value is the key, or the chunk key of a table without one. The second grows with each write.
pub type Values = Vec<Option<i64>>;

#[derive(Clone, Debug)]
pub struct Tuple {
    pub xmin: u32,
    /// Where it lies. An update moves it.
    pub block: u32,
    pub values: Values,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    /// `None` once it is dropped.
    pub name: Option<String>,
    pub xmin: u32,
    pub has_default: bool,
    /// Old rows have the default without holding it.
    pub is_filled: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub has_key: bool,
    pub is_indexed: bool,
    /// Only the server can compare its keys.
    pub has_own_order: bool,
}

#[derive(Clone, Debug)]
pub struct Relation {
    pub name: String,
    pub layout: Layout,
    pub born: u32,
    /// The transaction that last wrote its catalog row.
    pub xmin: u32,
    pub is_renamed: bool,
    pub attributes: Vec<Attribute>,
    pub file: Oid,
    pub toast: Oid,
    pub file_xmin: u32,
    pub is_truncated: bool,
    /// The publication's entry for it, and the transaction that wrote that.
    pub listing: Option<(Oid, u32)>,
    /// By an identity that no column shows.
    pub rows: BTreeMap<u32, Tuple>,
}

impl Relation {
    /// The publication holds it, and the filter admits it.
    pub fn is_captured(&self) -> bool {
        self.listing.is_some() && self.name != EXCLUDED
    }

    /// The columns that have not been dropped, each with its place in a row.
    pub fn columns(&self) -> impl Iterator<Item = (usize, &String)> {
        self.attributes.iter().enumerate().filter_map(|(at, attribute)| Some((at, attribute.name.as_ref()?)))
    }

    pub fn shown(&self, values: &Values) -> Values {
        self.columns().map(|(at, _)| values[at]).collect()
    }
}

#[derive(Clone, Debug)]
pub enum Statement {
    /// An insert, an update or, without values, a delete.
    Write(u32, Option<Values>),
    Create(String, Layout, Option<(Oid, u32)>),
    Drop,
    Rename(String),
    AddColumn(String, Option<i64>),
    DropColumn(usize),
    RenameColumn(usize, String),
    /// `ALTER COLUMN .. TYPE .. USING`, which gives it this new file and changes its values.
    Rewrite(Oid, usize),
    VacuumFull(Oid),
    Truncate(Oid),
    Publish(Option<Oid>),
    /// Whether the publication leaves out updates and deletes. It names no table.
    OnlyInserts(bool),
}

impl Statement {
    pub fn edits_publication(&self) -> bool {
        matches!(self, Self::Publish(_) | Self::OnlyInserts(_))
    }

    pub fn new_name(&self) -> Option<&str> {
        if let Self::Create(name, ..) | Self::Rename(name) = self { Some(name) } else { None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub relations: BTreeMap<Oid, Relation>,
    /// The transaction that last set the publication's options.
    pub publication: u32,
    pub has_only_inserts: bool,
}

impl World {
    pub fn apply(&mut self, xid: u32, oid: Oid, statement: &Statement) {
        if let Statement::OnlyInserts(has_only_inserts) = statement {
            self.publication = xid;
            self.has_only_inserts = *has_only_inserts;
            return;
        }
        let attribute = |name: &str, default: Option<i64>| Attribute {
            name: Some(name.into()),
            xmin: xid,
            has_default: default.is_some(),
            is_filled: default.is_some(),
        };
        if let Statement::Create(name, layout, listing) = statement {
            let relation = Relation {
                name: name.clone(),
                layout: *layout,
                born: xid,
                xmin: xid,
                is_renamed: false,
                attributes: vec![attribute("id", None), attribute("version", None), attribute("a", None)],
                file: oid,
                toast: oid + 1,
                file_xmin: xid,
                is_truncated: false,
                listing: *listing,
                rows: BTreeMap::new(),
            };
            self.relations.insert(oid, relation);
        }
        let relation = self.relations.get_mut(&oid).expect("locks keep a statement's table");
        if !matches!(statement, Statement::Write(..) | Statement::Publish(_)) {
            relation.xmin = xid;
        }
        if let Statement::Rewrite(file, _) | Statement::VacuumFull(file) | Statement::Truncate(file) = statement {
            relation.file = *file;
            relation.file_xmin = xid;
            relation.rows.values_mut().for_each(|tuple| tuple.block = (tuple.block + 3) % BLOCKS);
            relation.is_truncated = matches!(statement, Statement::Truncate(_));
            relation.attributes.iter_mut().for_each(|it| it.is_filled &= relation.is_truncated);
        }
        match statement {
            Statement::Create(..) | Statement::VacuumFull(_) | Statement::OnlyInserts(_) => {}
            Statement::Write(row, Some(values)) => drop(
                relation
                    .rows
                    .insert(*row, Tuple { xmin: xid, block: (xid * 7 + row / 2) % BLOCKS, values: values.clone() }),
            ),
            Statement::Write(row, None) => drop(relation.rows.remove(row)),
            Statement::Drop => drop(self.relations.remove(&oid)),
            Statement::Rename(name) => {
                relation.name.clone_from(name);
                relation.is_renamed = true;
            }
            Statement::AddColumn(name, default) => {
                relation.attributes.push(attribute(name, *default));
                relation.rows.values_mut().for_each(|tuple| tuple.values.push(*default));
            }
            Statement::DropColumn(at) => relation.attributes[*at] = Attribute { name: None, ..attribute("", None) },
            Statement::RenameColumn(at, name) => {
                relation.attributes[*at].name = Some(name.clone());
                relation.attributes[*at].xmin = xid;
            }
            Statement::Rewrite(file, at) => {
                relation.toast = file + 1;
                relation.attributes[*at].xmin = xid;
                for tuple in relation.rows.values_mut() {
                    tuple.xmin = xid;
                    tuple.values[*at] = Some((*file).into());
                }
            }
            Statement::Truncate(_) => relation.rows.clear(),
            Statement::Publish(entry) => relation.listing = entry.map(|entry| (entry, xid)),
        }
    }
}
