//! Prepares definitions, and moves an index to another version with or without a build.

use crate::catalog::{Catalog, Definition, GenerationRecord, IndexState};
use crate::collation::{Collation, Collator};
use crate::error::{Error, InvalidKind, Result};
use crate::index::{LayerState, find_factory, have_same_entries, normalize_definition};
use crate::kv::{BatchLimits, Cursor, Isolation, KeyRange, Transaction};

const SAMPLE_LIMITS: BatchLimits = BatchLimits { rows: 500, bytes: 1 << 20 };

/// Normalizes and validates `definition`, and infers from the documents any required property that it omits.
pub(crate) async fn complete_definition(
    state: &LayerState,
    tx: &dyn Transaction,
    collection: &str,
    mut definition: Definition,
) -> Result<Definition> {
    normalize_definition(&mut definition)?;
    let factory = find_factory(&definition.kind)?;
    if factory.open(&definition, Collator::built_in()).is_err() {
        let schema = state.get_schema(tx, collection).await?;
        let cx = schema.create_context(&state.environment, tx, Isolation::Snapshot);
        let sample = cx.read_documents(&Cursor::new(KeyRange::all()), SAMPLE_LIMITS).await?;
        factory.infer_properties(&mut definition, &sample.rows);
        factory.open(&definition, Collator::built_in())?;
    }
    Ok(definition)
}

pub(crate) fn require_collator(collation: Collation) -> Result<&'static Collator> {
    Collator::find(collation).ok_or_else(|| Error::unsupported(format!("in this build, the collator {collation}")))
}

/// Makes `version` the target of the index at `position`. It takes effect at once if the readable generation has the
/// same entries, and otherwise when a build completes.
pub(crate) fn switch_to_version(
    catalog: &mut Catalog,
    position: usize,
    version: u32,
    now: jiff::Timestamp,
) -> Result<()> {
    let index = &mut catalog.indexes[position];
    let (target, current) = (&index.get_version(version)?.definition, &index.current_version()?.definition);
    if target.kind != current.kind {
        let reason = format!("index {} is of type {}, which cannot change; drop it first", index.name, current.kind);
        return Err(Error::invalid(InvalidKind::IndexDefinition, reason));
    }
    match (index.current.clone().filter(|generation| generation.state == IndexState::Readable), index.next.clone()) {
        (Some(readable), _) if have_same_entries(current, target)? => {
            index.make_readable(GenerationRecord { version, ..readable }, now);
        }
        (_, Some(next)) if have_same_entries(&index.target_version()?.definition, target)? => {
            index.next = Some(GenerationRecord { version, ..next });
        }
        _ => start_build(catalog, position, version)?,
    }
    Ok(())
}

/// Starts a new generation of `version` for the index at `position`, replacing any that is building.
pub(crate) fn start_build(catalog: &mut Catalog, position: usize, version: u32) -> Result<()> {
    let collator = require_collator(catalog.collection.collation)?;
    let number = catalog.allocate_number();
    let index = &mut catalog.indexes[position];
    let definition = &index.get_version(version)?.definition;
    let maintainer = find_factory(&definition.kind)?.open(definition, collator)?;
    index.start_build(GenerationRecord {
        number,
        version,
        state: if maintainer.as_trainable().is_some() { IndexState::Disabled } else { IndexState::WriteOnly },
        collator: collator.id.clone(),
        analyzer: maintainer.analyzer_fingerprint(),
        training_size: 0,
    });
    Ok(())
}
