//! How far some numbers are from those that were expected.

use std::fmt;

use litesmith_ir::{DType, Tensor};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Deviation {
    signal: f64,
    noise: f64,
    /// Of found less expected.
    sum: f64,
    pub largest: f64,
    pub elements: usize,
    pub differing: usize,
    /// Tensors that had another shape than expected, and so were not compared.
    pub misshapen: usize,
}

/// A complex number is two.
pub(crate) fn numbers(tensor: &Tensor) -> Vec<f64> {
    match tensor.dtype() {
        DType::C64 => tensor.reinterpreted(DType::F32, &[2 * tensor.len()]).to_f64s(),
        _ => tensor.to_f64s(),
    }
}

impl Deviation {
    /// Infinities and NaNs are no error where both have them, and an infinite one elsewhere.
    pub fn add(&mut self, expected: &Tensor, found: &Tensor) {
        if expected.shape() != found.shape() {
            self.misshapen += 1;
            return;
        }
        let [expected, found] = [expected, found].map(numbers);
        expected.into_iter().zip(found).for_each(|(expected, found)| self.add_one(expected, found));
    }

    pub fn add_one(&mut self, expected: f64, found: f64) {
        self.elements += 1;
        self.signal += if expected.is_finite() { expected * expected } else { 0.0 };
        if expected != found && !(expected.is_nan() && found.is_nan()) {
            let error = Some((expected - found).abs()).filter(|error| !error.is_nan());
            let error = error.unwrap_or(f64::INFINITY);
            (self.noise, self.largest) = (self.noise + error * error, self.largest.max(error));
            self.sum += found - expected;
            self.differing += 1;
        }
    }

    /// Positive if the numbers that were found are too large.
    pub fn mean_error(&self) -> f64 {
        self.sum / self.elements.max(1) as f64
    }

    pub fn mean_squared_error(&self) -> f64 {
        self.noise / self.elements.max(1) as f64
    }

    /// The standard deviation of the errors.
    pub fn error_stddev(&self) -> f64 {
        (self.mean_squared_error() - self.mean_error().powi(2)).abs().sqrt()
    }

    /// The power of the error over that of the signal.
    pub fn relative_noise(&self) -> f64 {
        match (self.misshapen, self.noise) {
            (1.., _) => f64::INFINITY,
            (_, 0.0) => 0.0,
            _ => self.noise / self.signal,
        }
    }

    /// The signal-to-quantization-noise ratio in decibels, which is infinite for equal numbers.
    pub fn sqnr_db(&self) -> f64 {
        -10.0 * self.relative_noise().log10()
    }
}

impl fmt::Display for Deviation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.misshapen, self.differing) {
            (1.., _) => write!(f, "the shapes differ"),
            (_, 0) => write!(f, "equal"),
            _ => write!(f, "SQNR {:.1} dB, largest error {:.1e}", self.sqnr_db(), self.largest),
        }
    }
}
