//! Calibration data: NumPy files as arrays, and their rows as a model's inputs.

mod arrays;
mod samples;

pub(crate) use arrays::Arrays;
pub(crate) use samples::BoundSamples;
