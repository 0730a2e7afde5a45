//! Real records, kept in a file for the bare producer to repeat. Made-up bytes of the same size
//! would compress differently.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Result;

/// Several batches' worth, so that compression gains nothing from the repetition.
pub const BYTES: usize = 4 << 20;

#[derive(Default, Deserialize, Serialize)]
pub struct Specimens {
    pub headers: Vec<(String, Vec<u8>)>,
    /// Keys and values.
    pub records: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Specimens {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&std::fs::read(path)?)?)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        Ok(std::fs::write(path, serde_json::to_vec(self)?)?)
    }
}
