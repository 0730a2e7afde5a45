//! Going on from Debezium's offset, and handing back.

mod debezium;
mod offsets;
