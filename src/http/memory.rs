//! A request's share of the server's memory budget.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use crate::{Error, MemoryBudget, MemoryReservation, Result};

/// A request uses this much without a reservation, so small requests succeed while the budget is exhausted. The limit
/// on concurrent requests bounds the total.
const UNRESERVED_BYTES: usize = 48 << 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The memory that one request holds. It is released on drop.
pub(super) struct RequestMemory {
    budget: MemoryBudget,
    reservation: Option<MemoryReservation>,
    byte_count: usize,
}

impl RequestMemory {
    pub(super) fn new(budget: &MemoryBudget) -> Self {
        Self { budget: budget.clone(), reservation: None, byte_count: 0 }
    }

    pub(super) fn byte_count(&self) -> usize {
        self.byte_count
    }

    /// Moves the reservation into the returned value.
    pub(super) fn take(&mut self) -> Self {
        let empty = Self::new(&self.budget);
        std::mem::replace(self, empty)
    }

    /// Grows or shrinks the reservation to `byte_count`. It is unchanged after an error.
    pub(super) fn try_resize(&mut self, byte_count: usize) -> Result<()> {
        match &mut self.reservation {
            _ if byte_count <= UNRESERVED_BYTES => self.reservation = None,
            Some(reservation) => reservation.try_resize(byte_count)?,
            None => self.reservation = Some(self.budget.try_reserve(byte_count)?),
        }
        self.byte_count = byte_count;
        Ok(())
    }

    pub(super) fn try_grow(&mut self, additional_bytes: usize) -> Result<()> {
        self.try_resize(self.byte_count.saturating_add(additional_bytes))
    }

    /// Grows the reservation to at least `byte_count`, waiting up to `timeout` for other requests to release memory.
    ///
    /// It polls, because a waiter in the budget's queue would take all free memory from smaller requests.
    pub(super) async fn reserve_at_least(&mut self, byte_count: usize, timeout: Duration) -> Result<()> {
        let mut started = None;
        loop {
            match self.try_resize(byte_count.max(self.byte_count)) {
                Err(Error::MemoryBudgetExceeded { requested, capacity })
                    if requested <= capacity && started.get_or_insert_with(Instant::now).elapsed() < timeout => {}
                result => return result,
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Returns `bytes` with the reservation attached, so that it is released when they have been sent.
    pub(super) fn attach_to(self, bytes: Bytes) -> Bytes {
        match self.reservation {
            Some(reservation) => Bytes::from_owner(ReservedBytes { bytes, _reservation: reservation }),
            None => bytes,
        }
    }
}

struct ReservedBytes {
    bytes: Bytes,
    _reservation: MemoryReservation,
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
