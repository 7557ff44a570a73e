//! Turns the library's events into a progress bar, warnings and a trace.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use litesmith::{Event, Listener};
use serde_json::json;

pub struct Progress<'a> {
    /// Draws only on a terminal.
    bar: ProgressBar,
    /// Hears every event too, and is then the one to show warnings.
    listener: Option<&'a Listener<'a>>,
    started: Instant,
    /// Each stage's name, whether it began or ended, and when.
    marks: Mutex<Vec<(&'static str, &'static str, Duration)>>,
}

impl<'a> Progress<'a> {
    pub fn new(quiet: bool, listener: Option<&'a Listener<'a>>) -> Self {
        let bar = if quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        Self { bar, listener, started: Instant::now(), marks: Mutex::default() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn show(&self, event: Event) {
        let mark = |stage, phase| {
            self.marks.lock().expect("pushing does not panic").push((stage, phase, self.elapsed()))
        };
        match event {
            Event::Started { stage, steps } => {
                mark(stage, "B");
                let template = if steps.is_some() {
                    "{msg:12} [{bar:40}] {percent:>3}%, {eta} left"
                } else {
                    "{msg}"
                };
                self.bar.set_style(
                    ProgressStyle::with_template(template)
                        .expect("a valid template")
                        .progress_chars("=> "),
                );
                self.bar.set_length(steps.unwrap_or(0));
                self.bar.reset();
                self.bar.set_message(stage);
            }
            Event::Advanced { steps } => self.bar.inc(steps),
            Event::Finished { stage } => {
                mark(stage, "E");
                self.bar.finish_and_clear();
            }
            Event::Warning(_) if self.listener.is_some() => (),
            Event::Warning(ref warning) => {
                self.bar.suspend(|| crate::tell(format_args!("warning: {warning}")))
            }
        }
        if let Some(listener) = self.listener {
            listener(event);
        }
    }

    /// The stages so far, in Chrome's trace event format.
    pub fn trace(&self) -> String {
        let marks = self.marks.lock().expect("pushing does not panic");
        let event = |&(name, phase, time): &(&str, &str, Duration)| json!({"name": name, "ph": phase, "ts": time.as_micros() as u64, "pid": 1, "tid": 1});
        json!({"traceEvents": marks.iter().map(event).collect::<Vec<_>>()}).to_string()
    }
}
