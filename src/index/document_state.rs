//! One document's values in the [`DocumentStateStore`]s of the generations that an operation writes.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;

use super::context::Context;
use super::entry::Entry;
use super::generation::Generation;
use super::maintainer::DocumentStateStore;
use crate::error::Result;

struct Slot<'a> {
    store: &'a Arc<dyn DocumentStateStore>,
    state: Option<Bytes>,
    is_new: bool,
}

/// Empty, and free of cost, if no generation has a state store.
#[derive(Default)]
pub(crate) struct DocumentStates<'a>(Vec<Slot<'a>>);

impl<'a> DocumentStates<'a> {
    /// Reads the state of document `id` from each distinct store of `generations`.
    pub(crate) async fn read(cx: Context<'_>, generations: &[&'a Generation], id: &str) -> Result<Self> {
        let mut stores: Vec<&Arc<dyn DocumentStateStore>> = Vec::new();
        for store in generations.iter().filter_map(|generation| generation.state_store.as_ref()) {
            if !stores.iter().any(|known| Arc::ptr_eq(known, store)) {
                stores.push(store);
            }
        }
        if stores.is_empty() {
            return Ok(Self::default());
        }
        let states = try_join_all(stores.iter().map(|store| store.read_state(cx, id)).collect::<Vec<_>>()).await?;
        Ok(Self(stores.into_iter().zip(states).map(|(store, state)| Slot { store, state, is_new: false }).collect()))
    }

    /// Allocates the states that the document lacks.
    pub(super) async fn allocate_missing(&mut self, cx: Context<'_>) -> Result<()> {
        for slot in self.0.iter_mut().filter(|slot| slot.state.is_none()) {
            (slot.state, slot.is_new) = (Some(slot.store.allocate_state(cx).await?), true);
        }
        Ok(())
    }

    /// Completes entries that `generation` has computed. A document without state has no entries.
    pub(crate) fn resolve_entries(&self, generation: &Generation, entries: &mut Vec<Entry>) {
        let Some(store) = &generation.state_store else { return };
        match self.0.iter().find(|slot| Arc::ptr_eq(slot.store, store)).and_then(|slot| slot.state.as_deref()) {
            Some(state) => store.resolve_entries(entries, state),
            None => entries.clear(),
        }
    }

    /// Stores the allocated states, or removes all states if the document `is_deleted`.
    pub(super) fn write(&self, cx: Context<'_>, id: &str, is_deleted: bool) {
        for Slot { store, state, is_new } in &self.0 {
            match state {
                Some(state) if is_deleted => store.remove_state(cx, id, state),
                Some(state) if *is_new => store.insert_state(cx, id, state),
                _ => {}
            }
        }
    }
}
