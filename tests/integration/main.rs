//! End-to-end tests of the `pgwake` binary against the servers of `scripts/stack`.

mod corpus;
mod delivery;
mod refusals;
mod support;
mod transforms;
mod values;
