//! Errors and warnings: what failed, where in the user's model, with which values, what to do.

use std::fmt;
use std::path::Path;

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic(Box<Parts>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Parts {
    message: String,
    place: Option<String>,
    notes: Vec<String>,
    help: Vec<String>,
    fault: Option<Fault>,
}

crate::choices! {
    /// What is to blame for an error, for programs that handle some of them.
    Fault {
        /// The options are wrong, or contradict each other.
        Options "options",
        /// The model cannot be read, or has something that litesmith does not know.
        Model "model",
        /// The target cannot run the model.
        Target "target",
        /// The samples do not suit the model.
        Data "data",
        /// The result is not as accurate as it has to be.
        Accuracy "accuracy",
        /// A file cannot be written.
        Output "output",
    }
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Parts { message: message.into(), ..Parts::default() }))
    }

    pub fn unreadable(path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(format!("cannot read {}: {cause}", path.display()))
    }

    /// Says where. The first place given is the most precise, and stays.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        let place = Some(place.to_string()).filter(|place| !place.is_empty());
        self.0.place = self.0.place.or(place);
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.0.notes.push(note.into());
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        let help = help.into();
        if !self.0.help.contains(&help) {
            self.0.help.push(help);
        }
        self
    }

    pub fn help_if(self, applies: bool, help: impl Into<String>) -> Self {
        if applies { self.help(help) } else { self }
    }

    /// Puts what was being attempted before the message.
    pub fn context(mut self, attempt: impl fmt::Display) -> Self {
        self.0.message = format!("{attempt}: {}", self.0.message);
        self
    }

    /// The first fault given is the most precise, and stays.
    pub fn blame(mut self, fault: Fault) -> Self {
        self.0.fault.get_or_insert(fault);
        self
    }

    pub fn fault(&self) -> Option<Fault> {
        self.0.fault
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }

    /// One report of many obstacles, so that a user learns of all of them in one run. Those with
    /// the same message share a line.
    pub fn listing(headline: impl Into<String>, obstacles: &[Self]) -> Self {
        const MOST_PLACES: usize = 3;
        let mut obstacles: Vec<&Self> = obstacles.iter().collect();
        obstacles.sort_by_key(|obstacle| (&obstacle.0.message, &obstacle.0.place));
        obstacles.dedup();
        let mut report = Self::new(headline);
        for alike in obstacles.chunk_by(|a, b| a.0.message == b.0.message) {
            let mut line = alike[0].0.message.clone();
            let places: Vec<&str> =
                alike.iter().filter_map(|each| each.0.place.as_deref()).collect();
            if !places.is_empty() {
                line += &format!(", at {}", places[..places.len().min(MOST_PLACES)].join(", "));
            }
            if places.len() > MOST_PLACES {
                line += &format!(" and {} more", places.len() - MOST_PLACES);
            }
            report = report.note(line);
            report.0.notes.extend_from_slice(&alike[0].0.notes);
            report = alike[0].0.help.iter().fold(report, Self::help);
        }
        report
    }
}

impl Fault {
    /// Blames any error of `outcome` on this.
    pub fn of<T>(self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| error.blame(self))
    }
}

/// The caller puts `error: ` or `warning: ` in front.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Parts { message, place, notes, help, .. } = &*self.0;
        // Names from a model must not be able to steer the terminal.
        let plain = |text: &String| text.replace(char::is_control, "\u{fffd}");
        write!(f, "{}", plain(message))?;
        place.iter().try_for_each(|place| write!(f, "\n  --> {}", plain(place)))?;
        notes.iter().try_for_each(|note| write!(f, "\n   = note: {}", plain(note)))?;
        help.iter().try_for_each(|help| write!(f, "\n   = help: {}", plain(help)))
    }
}

impl std::error::Error for Diagnostic {}

/// A [`Diagnostic`] with a formatted message.
#[macro_export]
macro_rules! error {
    ($($format:tt)*) => { $crate::Diagnostic::new(format!($($format)*)) };
}

#[macro_export]
macro_rules! bail {
    ($($format:tt)*) => { return Err($crate::error!($($format)*).into()) };
}

#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($format:tt)*) => {
        match $condition {
            true => (),
            false => $crate::bail!($($format)*),
        }
    };
}
