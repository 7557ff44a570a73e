//! Runs work on a thread of its own, while Python's stays free for signals and progress.

use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use litesmith::ir::error;
use litesmith::{Event, Interrupt, Listener, Result};
use pyo3::prelude::*;

use crate::refusal;

/// How often Python gets to handle Ctrl-C and to draw.
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
struct News {
    stage: &'static str,
    steps: Option<u64>,
    done: u64,
    warnings: Vec<String>,
}

impl News {
    fn hear(&mut self, event: Event) {
        match event {
            Event::Started { stage, steps } => {
                (self.stage, self.steps, self.done) = (stage, steps, 0)
            }
            Event::Advanced { steps } => self.done += steps,
            Event::Finished { .. } => (),
            Event::Warning(warning) => self.warnings.push(warning.to_string()),
        }
    }
}

/// Calls `watcher.advance(stage, share)` while `work` lasts, and `watcher.warn(text)` at its end.
pub fn supervise<T: Send>(
    watcher: &Bound<PyAny>,
    work: impl FnOnce(&Listener) -> Result<T> + Send,
) -> PyResult<T> {
    let (py, interrupt, news) = (watcher.py(), Interrupt::default(), Mutex::<News>::default());
    let news = || news.lock().expect("no holder panics");
    let tick = || {
        py.check_signals()?;
        let (stage, share) = {
            let news = news();
            (news.stage, news.steps.map(|steps| news.done as f64 / steps.max(1) as f64))
        };
        watcher.call_method1("advance", (stage, share)).map(drop)
    };
    let outcome = std::thread::scope(|scope| {
        // The channel carries nothing: it closes when the worker ends, even by a panic.
        let (running, mut ended) = channel::<()>();
        let worker = scope.spawn(|| {
            let _running = running;
            interrupt.watch(|| work(&|event| news().hear(event)))
        });
        let (mut ticks, waits) = (Ok(()), Err(RecvTimeoutError::Timeout));
        let wait = |ended: &mut std::sync::mpsc::Receiver<()>| ended.recv_timeout(TICK);
        while ticks.is_ok() && py.detach(|| wait(&mut ended)) == waits {
            ticks = tick().inspect_err(|_| interrupt.raise());
        }
        let outcome = py.detach(|| worker.join());
        ticks.map(|()| outcome)
    })?;
    let warnings = std::mem::take(&mut news().warnings);
    warnings.iter().try_for_each(|text| watcher.call_method1("warn", (text,)).map(drop))?;
    outcome
        .unwrap_or_else(|_| Err(error!("this is a bug in litesmith; please report it")))
        .map_err(refusal)
}
