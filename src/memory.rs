//! A memory budget that concurrent operations share.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Result};

/// The granularity of reservations. It lets one `u32` of permits cover 4 TiB.
const UNIT_BYTES: usize = 1024;

/// A limit on the memory that concurrent operations hold for sorts, postings and buffers. Clones share one limit.
///
/// ```
/// let budget = mango_layer::MemoryBudget::new(1 << 20);
/// let reservation = budget.try_reserve(700_000)?;
/// assert!(budget.try_reserve(700_000).is_err());
/// drop(reservation);
/// assert!(budget.try_reserve(700_000).is_ok());
/// # Ok::<(), mango_layer::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct MemoryBudget {
    units: Arc<Semaphore>,
    capacity: usize,
}

impl Default for MemoryBudget {
    /// Returns a budget that is never exhausted.
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl MemoryBudget {
    /// Creates a budget of `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        Self { units: Arc::new(Semaphore::new(capacity / UNIT_BYTES)), capacity }
    }

    /// Returns the size of the budget in bytes.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Returns the number of bytes that are reserved now.
    pub fn reserved_bytes(&self) -> usize {
        (self.capacity / UNIT_BYTES - self.units.available_permits()) * UNIT_BYTES
    }

    /// Reserves `bytes`, or fails with [`Error::MemoryBudgetExceeded`] if they are not available now.
    pub fn try_reserve(&self, bytes: usize) -> Result<MemoryReservation> {
        let mut reservation = MemoryReservation { budget: self.clone(), permit: None, exempt_bytes: 0 };
        reservation.try_resize(bytes).map(|()| reservation)
    }

    /// Returns an empty reservation whose first 64 KiB are not counted, so that a small query never fails.
    pub(crate) fn create_reservation(&self) -> MemoryReservation {
        MemoryReservation { budget: self.clone(), permit: None, exempt_bytes: 64 << 10 }
    }

    fn count_units(&self, bytes: usize) -> Result<u32> {
        let units = Some(bytes.div_ceil(UNIT_BYTES)).filter(|&units| units <= self.capacity / UNIT_BYTES);
        units.and_then(|units| units.try_into().ok()).ok_or_else(|| self.make_error(bytes))
    }

    fn make_error(&self, requested: usize) -> Error {
        Error::MemoryBudgetExceeded { requested, capacity: self.capacity }
    }
}

/// Part of a [`MemoryBudget`], which is released on drop.
#[derive(Debug)]
#[must_use = "dropping a reservation releases it"]
pub struct MemoryReservation {
    budget: MemoryBudget,
    permit: Option<OwnedSemaphorePermit>,
    exempt_bytes: usize,
}

impl MemoryReservation {
    /// Grows or shrinks the reservation to `bytes`. It is unchanged after an error.
    ///
    /// It never waits, because two operations that each wait for more while holding some would deadlock.
    pub fn try_resize(&mut self, bytes: usize) -> Result<()> {
        let required = self.budget.count_units(bytes.saturating_sub(self.exempt_bytes))?;
        let held = self.permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits) as u32;
        if required > held {
            let additional = self.budget.units.clone().try_acquire_many_owned(required - held);
            let additional = additional.map_err(|_| self.budget.make_error(bytes))?;
            match &mut self.permit {
                Some(permit) => permit.merge(additional),
                None => self.permit = Some(additional),
            }
        } else if let Some(permit) = self.permit.as_mut().filter(|_| required < held) {
            drop(permit.split((held - required) as usize));
        }
        Ok(())
    }
}
