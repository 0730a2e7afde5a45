//! End-to-end tests of the `pgwake` binary against the servers of `scripts/stack`.

mod chaos;
mod check;
mod commands;
mod corpus;
mod delivery;
mod deployment;
mod faults;
mod files;
mod group;
mod metrics;
mod refusals;
mod rest;
mod security;
mod snapshots;
mod status;
mod support;
mod tail;
mod takeover;
mod transforms;
mod values;
mod verify;
