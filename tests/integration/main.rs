//! End-to-end tests of the `pgwake` binary against the servers of `scripts/stack`.

mod chaos;
mod check;
mod corpus;
mod delivery;
mod files;
mod group;
mod refusals;
mod rest;
mod security;
mod snapshots;
mod support;
mod transforms;
mod values;
