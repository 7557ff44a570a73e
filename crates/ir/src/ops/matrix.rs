//! Matrix products.

use litesmith_kernels::elementwise::zip;
use litesmith_kernels::gemm::{self, Epilogue, Packed};
use litesmith_kernels::strided::Layout;

use super::convolution::{filter_shape, pack_constant, pack_groups, with_packed};
use super::*;
use crate::evaluate::Env;
use crate::types::broadcast;
use crate::{Builder, Dim, Graph, Machine, Tensor, ensure};

impl Semantics for FullyConnected {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let mut ty = known.type_of(self.input).clone();
        let [outputs, inputs] = filter_shape(known, self.clone().into())?;
        let fits = ty.rank() > 0 && ty.channels().meet(&inputs.into()).is_some();
        ensure!(fits, "the filter takes {inputs} channels, but the input is {ty}");
        *ty.shape.last_mut().expect("not a scalar") = outputs.into();
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let input = env.get(self.input).values();
        Ok(with_packed(
            env,
            [self.filter, self.bias],
            self.activation,
            |machine, filter| pack_groups(machine, filter, 1),
            |machine, packed, epilogue, out| {
                gemm::multiply(machine.cpu, input, &packed[0], epilogue, out)
            },
        ))
    }

    fn pack(&self, graph: &Graph, machine: &mut Machine) -> Option<Vec<Packed>> {
        pack_constant(graph, machine, self.filter, |machine, filter| {
            pack_groups(machine, filter, 1)
        })
    }
}

/// The batch axes, rows and columns of a stack of matrices, after any transpose.
fn matrices<T: Clone>(shape: &[T], transposed: bool) -> (&[T], T, T) {
    let (batch, [rows, columns]) = shape.split_last_chunk().expect("the rank has been checked");
    let (rows, columns) = (rows.clone(), columns.clone());
    if transposed { (batch, columns, rows) } else { (batch, rows, columns) }
}

impl Semantics for MatMul {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (lhs, rhs) = (known.real(self.lhs)?, known.real(self.rhs)?);
        ensure!(rhs.is_quantized() || !lhs.is_quantized(), "{lhs} cannot multiply {rhs}");
        ensure!(lhs.rank() >= 2 && rhs.rank() >= 2, "{lhs} and {rhs} are not both matrices");
        let (left, rows, depth) = matrices(&lhs.shape, self.transpose_lhs);
        let (right, other_depth, columns) = matrices(&rhs.shape, self.transpose_rhs);
        ensure!(
            Dim::meet(&depth, &other_depth).is_some(),
            "the inner sizes of {lhs} and {rhs} differ"
        );
        Ok(lhs.with_shape(broadcast(left, right)?.into_iter().chain([rows, columns])))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (mut lhs, rhs, cpu) = (env.get(self.lhs).clone(), env.get(self.rhs), env.cpu());
        let (left, rows, depth) = matrices(env.shape(self.lhs), self.transpose_lhs);
        let (right, _, columns) = matrices(rhs.shape(), self.transpose_rhs);
        let shape = env.result_shape();
        if depth == 0 || shape.contains(&0) {
            return Ok(Tensor::zeros(DType::F32, &shape));
        }
        if self.transpose_lhs {
            lhs = env.transposed(&lhs, &[left.iter().product(), depth, rows], &[0, 2, 1]);
        }
        let layout = match self.transpose_rhs {
            false => Layout::dense(&[depth, columns]),
            true => Layout::dense(&[columns, depth]).permuted(&[1, 0]),
        };
        let batch = &shape[..shape.len() - 2];
        let numbers = |batch: &[usize]| (0..batch.iter().product()).collect::<Vec<usize>>();
        let mut pairs = vec![(0, 0); batch.iter().product()];
        zip(cpu, (&numbers(left), left), (&numbers(right), right), (&mut pairs, batch), |a, b| {
            (a, b)
        });

        let (mut out, pool) = (env.result(), &mut env.machine.pool);
        let mut products = out.values_mut::<f32>().chunks_exact_mut(rows * columns);
        for sharing in pairs.chunk_by(|a, b| a.1 == b.1) {
            let matrix = &rhs.values()[sharing[0].1 * depth * columns..];
            let packed = Packed::new(cpu, pool, [depth, columns], matrix, &layout);
            for (&(index, _), out) in sharing.iter().zip(&mut products) {
                gemm::multiply(
                    cpu,
                    &lhs.values()[index * rows * depth..],
                    &packed,
                    Epilogue::NONE,
                    out,
                );
            }
            packed.recycle(pool);
        }
        env.recycle(lhs);
        Ok(out)
    }

    fn decompose(&self, b: &mut Builder) -> Result<Option<Value>> {
        if !self.transpose_lhs {
            return Ok(None);
        }
        let lhs = b.swap_last_axes(self.lhs)?;
        b.op(MatMul { lhs, transpose_lhs: false, ..*self }).map(Some)
    }
}
