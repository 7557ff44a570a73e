//! The threads that a command works on.

use litesmith_ir::error;

use crate::{Interrupt, Result};

/// Enough for the deepest nesting that readers accept, in an unoptimized build too.
const STACK_BYTES: usize = 32 << 20;

/// By default there is one for each core.
pub(crate) fn on_threads<T: Send>(
    count: Option<usize>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let interrupt = Interrupt::watched();
    let start = |thread: rayon::ThreadBuilder| {
        let (interrupt, builder) = (interrupt.clone(), std::thread::Builder::new());
        builder.stack_size(STACK_BYTES).spawn(move || interrupt.watch(|| thread.run())).map(drop)
    };
    let threads = rayon::ThreadPoolBuilder::new()
        .num_threads(count.unwrap_or(0))
        .spawn_handler(start)
        .build();
    threads.map_err(|cause| error!("cannot start threads: {cause}"))?.install(|| {
        // What an interrupt broke off has no fault of its own.
        work().map_err(|error| Interrupt::check().err().unwrap_or(error))
    })
}
