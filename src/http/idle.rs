//! Whether a connection can be closed without interrupting a request.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

pub(super) struct IdleTracker(Mutex<Activity>);

struct Activity {
    /// The number of live [`BusyGuard`]s.
    guard_count: usize,
    /// When the connection was accepted, or a guard was last dropped.
    last_active: Instant,
    is_evicted: bool,
}

/// Protects a connection from eviction until it is dropped.
pub(super) struct BusyGuard(Arc<IdleTracker>);

impl IdleTracker {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Activity { guard_count: 0, last_active: Instant::now(), is_evicted: false }))
    }

    /// Returns `None` if the connection has been evicted, in which case no request may start.
    pub(super) fn mark_busy(self: &Arc<Self>) -> Option<BusyGuard> {
        let mut activity = self.0.lock();
        (!activity.is_evicted).then(|| {
            activity.guard_count += 1;
            BusyGuard(self.clone())
        })
    }

    /// Returns `None` if the connection is busy or evicted.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let activity = self.0.lock();
        (activity.guard_count == 0 && !activity.is_evicted).then_some(activity.last_active)
    }

    /// Marks the connection as evicted, unless it has been busy after `since`. Returns whether it did.
    pub(super) fn try_evict(&self, since: Instant) -> bool {
        let mut activity = self.0.lock();
        activity.is_evicted |= activity.guard_count == 0 && activity.last_active == since;
        activity.is_evicted
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        let mut activity = self.0.0.lock();
        activity.guard_count -= 1;
        activity.last_active = Instant::now();
    }
}
