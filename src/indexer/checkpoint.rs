//! The stored progress of a build.

use serde::{Deserialize, Serialize};

use crate::catalog::{decode_json, encode_json};
use crate::error::{Error, Result};
use crate::keyspace::GenerationKeys;
use crate::kv::{Isolation, KeyRange, Transaction};

/// The serialized names are part of the format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BuildCheckpoint {
    /// Every document whose id is below this bound is indexed.
    #[serde(rename = "reached")]
    pub(super) watermark: Vec<u8>,
    #[serde(rename = "documents")]
    pub(super) document_count: u64,
    #[serde(rename = "entries")]
    pub(super) entry_count: u64,
    #[serde(rename = "milliseconds")]
    pub(super) elapsed_milliseconds: u64,
    /// Of concurrent builders, the one with the highest id continues. That avoids repeated work; no guarantee needs it.
    #[serde(rename = "builder")]
    pub(super) builder_id: u64,
}

impl BuildCheckpoint {
    pub(super) async fn read(tx: &dyn Transaction, keys: &GenerationKeys) -> Result<Self> {
        let stored = tx.get(&keys.build_checkpoint(), Isolation::Serializable).await?;
        let checkpoint = stored.map_or(Ok(Self::default()), |stored| decode_json(&stored, "a build checkpoint"))?;
        if checkpoint.watermark > KeyRange::all().end {
            return Err(Error::corruption("the watermark of a build checkpoint is outside the range of ids"));
        }
        Ok(checkpoint)
    }

    pub(super) fn write(&self, tx: &dyn Transaction, keys: &GenerationKeys) {
        tx.set(&keys.build_checkpoint(), &encode_json(self));
    }

    pub(super) fn is_complete(&self) -> bool {
        self.watermark == KeyRange::all().end
    }
}
