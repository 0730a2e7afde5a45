//! What a running connector shows of itself. Sessions write it; status, health and metrics read it.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// It outlives the connector's sessions.
#[derive(Default)]
pub struct Vitals(Mutex<Readings>);

#[derive(Clone, Default)]
pub struct Readings {
    /// The topics that records have gone to.
    pub topics: BTreeSet<String>,
    /// The failure that the connector is recovering from.
    pub failure: Option<String>,
}

impl Vitals {
    pub fn lock(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why the connector is making no progress, if it is making none.
    pub fn trouble(&self) -> Option<String> {
        self.lock().failure.clone()
    }
}
