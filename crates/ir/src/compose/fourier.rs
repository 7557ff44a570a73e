//! Complex numbers as pairs of real tensors, and Fourier transforms of them.

use std::f64::consts::TAU;

use crate::ops::*;
use crate::{Builder, DType, Result, Value, ensure};

#[derive(Clone, Copy, PartialEq)]
pub struct Complex {
    pub real: Value,
    pub imaginary: Value,
}

/// The angle of wave `k` at place `j` of `length`.
fn phase(j: usize, k: usize, length: usize) -> f64 {
    TAU * (j * k % length) as f64 / length as f64
}

impl Builder {
    pub fn split_complex(&mut self, input: Value) -> Result<Complex> {
        Ok(Complex {
            real: self.op(Part { kind: PartKind::Real, input })?,
            imaginary: self.op(Part { kind: PartKind::Imaginary, input })?,
        })
    }

    /// The tensor that both parts were split from, if there is one.
    fn whole(&self, z: Complex) -> Option<Value> {
        let source = |part: Value, kind| match *self.op_of(self.producer(part)?) {
            Op::Part(Part { kind: found, input }) if found == kind => Some(input),
            _ => None,
        };
        source(z.real, PartKind::Real)
            .filter(|&whole| source(z.imaginary, PartKind::Imaginary) == Some(whole))
    }

    pub fn join_complex(&mut self, z: Complex) -> Result<Value> {
        if let Some(whole) = self.whole(z) {
            return Ok(whole);
        }
        let input = self.stack(&[z.real, z.imaginary], self.rank(z.real))?;
        self.op(Bitcast { input, to: DType::C64 })
    }

    pub fn magnitude(&mut self, z: Complex) -> Result<Value> {
        match self.whole(z) {
            Some(input) => self.op(Part { kind: PartKind::Magnitude, input }),
            None => self.build((z.real.square() + z.imaginary.square()).sqrt()),
        }
    }

    pub fn multiply_complex(&mut self, a: Complex, b: Complex) -> Result<Complex> {
        let real = self.build(a.real * b.real - a.imaginary * b.imaginary)?;
        Ok(Complex { real, imaginary: self.build(a.real * b.imaginary + a.imaginary * b.real)? })
    }

    /// Crops an axis, or pads it with zeros, to `length`.
    pub fn fit_length(&mut self, input: Value, axis: usize, length: usize) -> Result<Value> {
        let (size, zero, length) = (
            self.size_of(input, axis)?,
            self.scalar(DType::I32, 0.0),
            self.scalar(DType::I32, length as f64),
        );
        let missing = self.build((length - size).at_least(0.0))?;
        let padded = self.pad_axis(input, axis, [zero, missing], 0.0)?;
        self.extract_axis(padded, axis, zero, length)
    }

    /// The transform of the last `lengths.len()` axes of real numbers, without the mirrored half.
    pub fn real_fourier(&mut self, mut x: Value, lengths: &[usize]) -> Result<Complex> {
        let first = self.type_of(x).axis(-(lengths.len() as i64))?;
        ensure!(!lengths.is_empty() && !lengths.contains(&0), "a length is zero");
        for (axis, &length) in (first..).zip(lengths) {
            x = self.fit_length(x, axis, length)?;
        }
        let (last, length) = (self.rank(x) - 1, lengths[lengths.len() - 1]);
        // The runtime has a fast transform for powers of two. Other lengths take a matrix.
        if lengths.len() <= 2
            && lengths.iter().all(|&length| length.is_power_of_two() && length > 1)
        {
            let input = if first == last { self.expand_dims(x, last)? } else { x };
            let spectrum = self.op(Rfft2d { input })?;
            let spectrum = if first == last { self.squeeze(spectrum, &[last])? } else { spectrum };
            return self.split_complex(spectrum);
        }
        let mut part = |wave: fn(f64) -> f64| {
            let matrix = self.table([length, length / 2 + 1], |j, k| wave(-phase(j, k, length)))?;
            self.transform_axis(x, last, matrix)
        };
        let z = Complex { real: part(f64::cos)?, imaginary: part(f64::sin)? };
        (first..last).try_fold(z, |z, axis| self.fourier(z, axis, false))
    }

    /// Undoes [`Builder::real_fourier`].
    pub fn inverse_real_fourier(&mut self, mut z: Complex, lengths: &[usize]) -> Result<Value> {
        let (first, last) =
            (self.type_of(z.real).axis(-(lengths.len() as i64))?, self.type_of(z.real).axis(-1)?);
        ensure!(!lengths.is_empty() && !lengths.contains(&0), "a length is zero");
        for (axis, &length) in (first..last).zip(lengths) {
            z = Complex {
                real: self.fit_length(z.real, axis, length)?,
                imaginary: self.fit_length(z.imaginary, axis, length)?,
            };
            z = self.fourier(z, axis, true)?;
        }
        let length = lengths[lengths.len() - 1];
        // Each wave stands for its mirror image too, unless it is its own.
        let weight =
            |k: usize| (if (2 * k).is_multiple_of(length) { 1.0 } else { 2.0 }) / length as f64;
        let mut part = |values: Value, wave: fn(f64) -> f64| {
            let matrix = self
                .table([length / 2 + 1, length], |k, j| weight(k) * wave(-phase(j, k, length)))?;
            let values = self.fit_length(values, last, length / 2 + 1)?;
            self.transform_axis(values, last, matrix)
        };
        let (even, odd) = (part(z.real, f64::cos)?, part(z.imaginary, f64::sin)?);
        self.build(even + odd)
    }

    /// The transform of one axis of complex numbers.
    pub fn fourier(&mut self, z: Complex, axis: usize, inverse: bool) -> Result<Complex> {
        let length = self.fixed_size(z.real, axis)?;
        let (sign, scale) = if inverse { (1.0, 1.0 / length as f64) } else { (-1.0, 1.0) };
        let mut product = |values: Value, wave: fn(f64) -> f64| {
            let matrix =
                self.table([length, length], |j, k| scale * wave(sign * phase(j, k, length)))?;
            self.transform_axis(values, axis, matrix)
        };
        let real = product(z.real, f64::cos)? - product(z.imaginary, f64::sin)?;
        let imaginary = product(z.real, f64::sin)? + product(z.imaginary, f64::cos)?;
        Ok(Complex { real: self.build(real)?, imaginary: self.build(imaginary)? })
    }
}
