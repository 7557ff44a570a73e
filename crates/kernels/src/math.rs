//! Transcendental functions on slices.
#![allow(unsafe_code, reason = "rten-vecmath writes to slices of MaybeUninit")]

use std::mem::MaybeUninit;

use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath as vecmath;

use crate::Cpu;

/// A function that computes a slice from another of the same length.
pub type SliceFunction = fn(&[f32], &mut [f32]);

fn writable(out: &mut [f32]) -> &mut [MaybeUninit<f32>] {
    // SAFETY: the layouts are equal, and the functions below only ever store numbers in it.
    unsafe { std::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), out.len()) }
}

macro_rules! vectorised {
    ($($name:ident = $op:expr;)*) => {$(
        pub fn $name(input: &[f32], out: &mut [f32]) {
            $op.map(input, writable(out));
        }
    )*};
}

vectorised! {
    exp = vecmath::Exp {};
    log = vecmath::Ln {};
    sin = vecmath::Sin::new();
    cos = vecmath::Cos::new();
    tanh = vecmath::Tanh {};
    logistic = vecmath::Sigmoid {};
    silu = vecmath::Silu {};
    elu = vecmath::Elu { alpha: 1.0 };
    gelu = vecmath::Gelu {};
    gelu_tanh = vecmath::ApproxGelu {};
}

pub fn softmax(row: &[f32], out: &mut [f32]) {
    vecmath::Softmax::new(row, writable(out)).dispatch();
}

pub fn log_softmax(row: &[f32], out: &mut [f32]) {
    vecmath::LogSoftmax::new(row, writable(out)).dispatch();
}

/// Divides by the Euclidean norm, or by `1e-6` if that is larger.
pub fn l2_normalize(row: &[f32], out: &mut [f32]) {
    let norm = vecmath::SumSquare::new(row).dispatch().sqrt().max(1e-6);
    out.iter_mut().zip(row).for_each(|(out, x)| *out = x / norm);
}

/// Divides each row, after subtracting its mean if `centred`, by the root of `epsilon` plus its
/// mean square.
pub fn standardize(
    cpu: Cpu,
    (centred, epsilon): (bool, f32),
    row_len: usize,
    input: &[f32],
    out: &mut [f32],
) {
    let each = |row: &[f32], out: &mut [f32]| {
        let mean = if centred { vecmath::Sum::new(row).dispatch() / row_len as f32 } else { 0.0 };
        let energy = vecmath::SumSquareSub::new(row, mean).dispatch() / row_len as f32;
        let options = vecmath::NormalizeOptions {
            pre_scale_bias: mean,
            scale: (energy + epsilon).sqrt().recip(),
            ..Default::default()
        };
        vecmath::Normalize::new(row, writable(out), options).dispatch();
    };
    map_rows(cpu, each, row_len, input, out);
}

/// Applies an elementwise function.
pub fn map(cpu: Cpu, function: SliceFunction, input: &[f32], out: &mut [f32]) {
    cpu.for_rows(out, 1, 16, |first, out| function(&input[first..][..out.len()], out));
}

/// Applies a function of a whole row to each row.
pub fn map_rows(
    cpu: Cpu,
    function: impl Fn(&[f32], &mut [f32]) + Sync,
    row_len: usize,
    input: &[f32],
    out: &mut [f32],
) {
    cpu.for_rows(out, row_len, 16 * row_len, |first, out| {
        let rows = input[first * row_len..].chunks_exact(row_len);
        rows.zip(out.chunks_exact_mut(row_len)).for_each(|(row, out)| function(row, out));
    });
}
