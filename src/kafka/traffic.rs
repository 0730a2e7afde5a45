//! A producer's bytes and connections, from librdkafka's statistics.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::vitals::{Traffic, Vitals};

#[derive(Deserialize)]
struct Statistics {
    tx_bytes: u64,
    brokers: HashMap<String, Broker>,
}

#[derive(Deserialize)]
struct Broker {
    state: String,
}

pub struct TrafficMeter {
    vitals: Arc<Vitals>,
    /// What the connector's earlier producers sent.
    earlier: u64,
}

impl TrafficMeter {
    pub fn new(vitals: Arc<Vitals>) -> Self {
        let earlier = vitals.lock().traffic.bytes;
        Self { vitals, earlier }
    }

    pub fn read(&self, json: &[u8]) {
        let Ok(Statistics { tx_bytes, brokers }) = serde_json::from_slice(json) else { return };
        let connections = brokers.values().filter(|broker| broker.state == "UP").count();
        self.vitals.lock().traffic = Traffic { bytes: self.earlier + tx_bytes, connections };
    }
}
