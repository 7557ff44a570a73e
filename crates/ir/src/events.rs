//! What the compiler tells its caller while it works. It prints nothing itself.

use crate::{Diagnostic, Interrupt, Result};

#[derive(Debug)]
pub enum Event {
    /// `steps` is how much `Advanced` will add up to, if the stage reports progress.
    Started {
        stage: &'static str,
        steps: Option<u64>,
    },
    Advanced {
        steps: u64,
    },
    Finished {
        stage: &'static str,
    },
    Warning(Diagnostic),
}

/// Called from any thread.
pub type Listener<'a> = dyn Fn(Event) + Sync + 'a;

pub fn stage<T>(
    listener: &Listener,
    stage: &'static str,
    steps: Option<u64>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    Interrupt::check()?;
    listener(Event::Started { stage, steps });
    let outcome = work();
    listener(Event::Finished { stage });
    outcome
}
