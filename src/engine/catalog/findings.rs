//! What a catalog scan means for each of its tables. Nothing is changed here.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Description, Evidence};
use super::examine::Examiner;
use crate::config::Reattach;
use crate::engine::action::{CatalogScan, Scope};
use crate::engine::context::Context;
use crate::engine::duty::Duty;
use crate::engine::start::Occasion;
use crate::model::captured::TableState;
use crate::model::{Lsn, MvccSnapshot, Oid, digest, digest_numbers};
use crate::unstreamed::definition;
use crate::unstreamed::fingerprint::{Fingerprint, Suspicion};

/// A digest of each table's catalog rows when it was last described.
pub type Revisions = BTreeMap<Oid, u32>;

/// A scan, and the tables for which it speaks.
pub struct View<'a> {
    pub scan: &'a CatalogScan,
    pub evidence: &'a Evidence,
    pub scope: &'a Scope,
    pub skipped: &'a BTreeSet<Oid>,
    pub occasion: Occasion,
}

impl<'a> View<'a> {
    pub fn covers(&self, oid: Oid) -> bool {
        self.scope.includes(oid) && !self.skipped.contains(&oid)
    }

    pub fn fingerprints(&self) -> impl Iterator<Item = &'a Fingerprint> {
        self.scan.fingerprints.iter().filter(|fingerprint| self.covers(fingerprint.oid))
    }

    pub fn revision(&self, fingerprint: &Fingerprint) -> u32 {
        let listings = fingerprint.listings.iter().map(|listing| listing.digest);
        let rest = [digest(fingerprint.revision.bytes()), digest(fingerprint.name.to_string().bytes())];
        let publication = self.scan.publication.as_ref().map(|options| options.row.xmin);
        digest_numbers(fingerprint.columns.iter().copied().chain(listings).chain(rest).chain(publication))
    }

    /// Of insert, update and delete, those that the configuration wants and the publication leaves out.
    pub fn unpublished_operations(&self, cx: &Context) -> [bool; 3] {
        let (skipped, published) = (cx.config.events.skipped, self.scan.publication.as_ref().map(|it| it.changes));
        let [insert, update, delete] = published.unwrap_or([true; 3]);
        [!insert && !skipped.create, !update && !skipped.update, !delete && !skipped.delete]
    }
}

pub struct Finding<'a> {
    pub fingerprint: &'a Fingerprint,
    pub state: TableState,
    pub suspicions: Vec<Suspicion>,
    /// It is new, and the stream alone gives all of it.
    pub is_streamed_whole: bool,
}

pub struct Findings<'a> {
    /// Without those that are as they were.
    pub tables: Vec<Finding<'a>>,
    /// The relations that have had a kind of change that the publication leaves out.
    pub changed: Option<&'a BTreeSet<Oid>>,
    pub reconnect_at: Option<Lsn>,
}

impl<'a> Findings<'a> {
    /// `None` if the evidence lacks something, which it has then noted.
    pub fn gather(cx: &Context, view: &View<'a>, revisions: &Revisions, follows_move: bool) -> Option<Self> {
        let evidence = view.evidence;
        let enums = |oid| cx.tables.get(oid).and_then(|it| it.records.as_ref()).into_iter().flat_map(|it| &it.enums);
        evidence.want_labels(view.fingerprints().flat_map(|it| enums(it.oid)).map(|labels| labels.0));
        let has_labels = evidence.is_complete();
        for fingerprint in view.fingerprints() {
            let oid = fingerprint.oid;
            let is_relabelled = || enums(oid).any(|old| !evidence.labels().get(&old.0).is_some_and(|now| old.are(now)));
            let is_revised = revisions.get(&oid) != Some(&view.revision(fingerprint));
            if *view.scope != Scope::All || is_revised || has_labels && is_relabelled() {
                evidence.want_description(oid);
            }
            let plan = evidence.description(oid).and_then(|it| it.plan.as_ref().ok());
            evidence.want_labels(plan.into_iter().flat_map(definition::enums));
        }
        evidence.is_complete().then_some(())?;

        let examiner = Examiner {
            encoder: cx.output.encoder(),
            evidence,
            catalog_xmin: cx.offset.state().catalog_xmin,
            publishes_truncates: view.scan.publication.as_ref().is_none_or(|options| options.truncates),
        };
        let is_unchanged = |it: &Fingerprint| {
            view.occasion == Occasion::Running
                && evidence.description(it.oid).is_none()
                && cx.tables.get(it.oid).is_some_and(|old| it.is_like(old))
        };
        let changed = view.fingerprints().filter(|it| !is_unchanged(it));
        let tables: Vec<_> = changed.filter_map(|fingerprint| find(cx, view, &examiner, fingerprint)).collect();

        let may_have_moved =
            |it: &Finding<'_>| cx.tables.get(it.fingerprint.oid).is_none_or(|old| it.fingerprint.may_have_moved(old));
        let reconnects = cx.upstream.overlooks_moves && (follows_move || tables.iter().any(may_have_moved));
        let reconnect_at = reconnects.then(|| evidence.reconnect_at()).flatten();
        let lacks = view.unpublished_operations(cx);
        let leaves = || view.fingerprints().flat_map(|it| &it.files).map(|(leaf, _)| *leaf).collect();
        let changed = (*view.scope == Scope::All && lacks.contains(&true)).then(|| evidence.changed_by(lacks, leaves));
        evidence.is_complete().then_some(Self { tables, changed: changed.flatten(), reconnect_at })
    }
}

fn find<'a>(
    cx: &Context,
    view: &View<'_>,
    examiner: &Examiner<'_>,
    fingerprint: &'a Fingerprint,
) -> Option<Finding<'a>> {
    let finding = |state, suspicions| Finding { fingerprint, state, suspicions, is_streamed_whole: false };
    // After a gap the table is marked anyway, or its old fingerprint is that of another database.
    let is_vouched_for = !view.occasion.is_unbroken() && cx.config.capture.reattach == Some(Reattach::NothingMissed);
    match cx.tables.get(fingerprint.oid) {
        Some(old) if is_vouched_for || cx.is_untouched(fingerprint.oid) => {
            let mut state = examiner.adopt(fingerprint, old.clone());
            if old.rebuild.is_some() {
                state.note_former_name(&old.name);
            }
            Some(finding(state, Vec::new()))
        }
        Some(old) => examiner.examine(fingerprint, old).map(|(state, suspicions)| finding(state, suspicions)),
        None => {
            let state = examiner.adopt(fingerprint, TableState::default());
            let description = view.evidence.description(fingerprint.oid);
            let whole = description.filter(|it| is_streamed_whole(cx, view, fingerprint, it));
            // No fingerprint says what became of its first rows.
            let has_enums = state.records.as_ref().is_some_and(|records| !records.enums.is_empty());
            // Its transaction may have written under options of the publication that the last scan no longer saw.
            let last_scan = cx.offset.state().last_scan.snapshot.as_ref();
            let was_open = |born| last_scan.is_some_and(|scan| scan.xmax.widen(born) < scan.xmax);
            let is_unsure = whole.is_some_and(|it| {
                has_enums
                    || was_open(it.history.born)
                    || it.history.may_reuse_a_name(0)
                    || !examiner.publishes_truncates
            });
            let suspicions = Vec::from_iter(is_unsure.then_some(Suspicion::Possible));
            Some(Finding { is_streamed_whole: whole.is_some(), ..finding(state, suspicions) })
        }
    }
}

fn is_streamed_whole(cx: &Context, view: &View<'_>, fingerprint: &Fingerprint, description: &Description) -> bool {
    let state = cx.offset.state();
    let at_least = MvccSnapshot { xmax: state.catalog_xmin, running: Vec::new() };
    let last_scan = state.last_scan.snapshot.as_ref().unwrap_or(&at_least);
    view.occasion.is_unbroken()
        && state.filter == cx.config.capture.filter_digest()
        && (description.history.is_streamed_from_birth(fingerprint, last_scan, &view.scan.after)
            || !Duty::ReadNewTables.is_done())
}
