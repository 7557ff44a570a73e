//! Stops work that is under way.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Result, ensure};

/// Lets one thread stop what another has asked of litesmith. The call then ends with an error, and
/// leaves its output as it was.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

thread_local! {
    // Kept by thread, so that every loop can ask without each function handing it on.
    static WATCHED: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

impl Interrupt {
    /// Runs `work`, in which any call of litesmith stops soon after [`Self::raise`].
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        let earlier = WATCHED.replace(Some(self.clone()));
        let outcome = work();
        WATCHED.set(earlier);
        outcome
    }

    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// The one that this thread watches, for the threads that it starts.
    pub fn watched() -> Self {
        WATCHED.with_borrow(Clone::clone).unwrap_or_default()
    }

    /// Fails if this thread's work is to stop.
    pub fn check() -> Result<()> {
        let is_raised = |interrupt: &Self| interrupt.0.load(Ordering::Relaxed);
        ensure!(!WATCHED.with_borrow(|own| own.as_ref().is_some_and(is_raised)), "interrupted");
        Ok(())
    }
}
