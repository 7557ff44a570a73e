//! Products of 8-bit matrices.

use fearless_simd::dispatch;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_tensor::Matrix;

use crate::gemm::Epilogue;
use crate::{Cpu, Pool};

type Gemm = GemmExecutor<u8, i8, i32>;

/// Symmetric weights with a scale for each output.
pub struct Filter {
    packed: PackedBMatrix<i8>,
    scales: Vec<f32>,
    /// Of each output's weights, to take the input's zero point out of the products.
    sums: Vec<i32>,
}

impl Filter {
    /// `values` is `[outputs, depth]`. Gives `None` on a processor whose 8-bit products saturate.
    pub fn new(values: &[i8], scales: Vec<f32>) -> Option<Self> {
        let depth = values.len() / scales.len();
        (!Gemm::new().may_saturate()).then(|| Self {
            packed: Gemm::new()
                .prepack_b(Matrix::from_data([scales.len(), depth], values).transposed()),
            sums: values.chunks(depth).map(|row| row.iter().map(|&x| i32::from(x)).sum()).collect(),
            scales,
        })
    }

    /// The real product with some rows, where `grid` gives a row's scale and zero point.
    pub fn multiply(
        &self,
        cpu: Cpu,
        pool: &mut Pool,
        (rows, grid): (&[u8], impl Fn(usize) -> (f32, i32)),
        epilogue: Epilogue,
        out: &mut [f32],
    ) {
        let (outputs, bias) = (self.scales.len(), epilogue.bias.expect("a layer has a bias"));
        let rows = Matrix::from_data([out.len() / outputs, self.packed.rows()], rows);
        let mut products = pool.take(size_of_val(out));
        let (a, b) = (GemmInputA::Unpacked(rows), GemmInputB::Packed(&self.packed));
        Gemm::new()
            .gemm(products.as_mut_slice(), a, b, GemmOptions::default())
            .expect("the shapes agree");
        let pairs = out.chunks_exact_mut(outputs).zip(products.as_slice::<i32>().chunks(outputs));
        dispatch!(cpu.level, _ => for (row, (out, products)) in pairs.enumerate() {
            let (step, zero) = grid(row);
            let channels = self.sums.iter().zip(&self.scales).zip(bias);
            for ((out, product), ((sum, scale), bias)) in out.iter_mut().zip(products).zip(channels) {
                let steps = product.wrapping_sub(zero.wrapping_mul(*sum)) as f32;
                *out = epilogue.clamp.apply(steps * (step * scale) + bias);
            }
        });
        pool.give(products);
    }
}
