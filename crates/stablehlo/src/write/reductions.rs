//! Ops that combine elements by a region: along axes, within windows, or across replicas.

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Dim, Result, Tensor, error};

use super::emitter::{Emitter, attributes};
use super::layers::{FixedWindow, Window, matrix};
use super::lower::Site;
use crate::mlir::{Block, Id, Ids};

impl Emitter<'_> {
    /// The region that combines two elements of `like`.
    pub fn combiner(&mut self, kind: BinaryKind, like: Id) -> Result<Block> {
        let scalar = self.shaped(like, &[]);
        self.region([scalar.clone(), scalar], |e, pair| {
            Ok([e.binary(kind, pair[0], pair[1])?][..].into())
        })
    }

    /// The scalar that changes nothing when it is combined with another.
    fn identity(&mut self, kind: BinaryKind, dtype: DType) -> Id {
        let (low, high) = dtype.integer_range();
        match kind {
            BinaryKind::Maximum if dtype.is_float() => self.scalar(dtype, f64::NEG_INFINITY),
            BinaryKind::Minimum if dtype.is_float() => self.scalar(dtype, f64::INFINITY),
            BinaryKind::Maximum => self.literal(Tensor::from_i64s(dtype, &[], &[low])),
            BinaryKind::Minimum => self.literal(Tensor::from_i64s(dtype, &[], &[high])),
            _ => self.scalar(dtype, matches!(kind, BinaryKind::Mul | BinaryKind::And).into()),
        }
    }

    pub fn reduce(&mut self, site: &Site, op: &Reduce) -> Result<Id> {
        let kind = match op.kind {
            ReduceKind::Sum => BinaryKind::Add,
            ReduceKind::Product => BinaryKind::Mul,
            ReduceKind::Max => BinaryKind::Maximum,
            ReduceKind::Min => BinaryKind::Minimum,
            ReduceKind::Any => BinaryKind::Or,
            ReduceKind::All => BinaryKind::And,
            ReduceKind::Mean => return Err(error!("StableHLO has no op for mean")),
        };
        let (input, mut shape) = (site[op.input], self.shape(site[op.input]));
        op.axes.iter().rev().for_each(|&axis| drop(shape.remove(axis)));
        let (operands, ty) =
            ([input, self.identity(kind, self.dtype(input))], self.shaped(input, &shape));
        let (body, axes) = (self.combiner(kind, input)?, attributes![dimensions: op.axes.clone()]);
        let reduced = self.operation("reduce", &operands, [ty], axes, [body])[0];
        self.reshape(reduced, &site.result().shape)
    }

    /// `sizes`, `strides` and `padding` are for every axis.
    fn reduce_window(
        &mut self,
        kind: BinaryKind,
        input: Id,
        [sizes, strides]: [Vec<usize>; 2],
        padding: &[[i64; 2]],
        shape: &[Dim],
    ) -> Result<Id> {
        let attributes = attributes![
            window_dimensions: sizes,
            window_strides: strides,
            base_dilations: vec![1usize; shape.len()],
            window_dilations: vec![1usize; shape.len()],
            padding: matrix(padding),
        ];
        let (operands, ty) =
            ([input, self.identity(kind, self.dtype(input))], self.shaped(input, shape));
        let body = self.combiner(kind, input)?;
        Ok(self.operation("reduce_window", &operands, [ty], attributes, [body])[0])
    }

    pub fn pool(&mut self, site: &Site, op: &Pool) -> Result<Id> {
        let (input, shape) = (site[op.input], &site.result().shape);
        let sliding = site.op().sliding(site.graph).expect("a pool has a window");
        let window = Window::sliding(&sliding, site.graph.shape(op.input), shape);
        let slide = |e: &mut Self, kind, images: Id, shape: &[Dim]| {
            let fill = e.identity(kind, DType::F32);
            let (images, FixedWindow { borders: [rows, columns], .. }) =
                e.pad_if_open(images, fill, &window)?;
            let steps = [op.size, op.stride].map(|[height, width]| vec![1, height, width, 1]);
            e.reduce_window(kind, images, steps, &[[0, 0], rows, columns, [0, 0]], shape)
        };
        if op.kind == PoolKind::Max {
            return slide(self, BinaryKind::Maximum, input, shape);
        }
        let sums = slide(self, BinaryKind::Add, input, shape)?;
        let counts = if window.has_border() {
            let plane = |shape: &[Dim]| [1.into(), shape[1].clone(), shape[2].clone(), 1.into()];
            let one = self.scalar(DType::F32, 1.0);
            let ones = self.broadcast(one, &plane(site.graph.shape(op.input)))?;
            slide(self, BinaryKind::Add, ones, &plane(shape))?
        } else {
            self.scalar(DType::F32, (op.size[0] * op.size[1]) as f64)
        };
        self.broadcast(counts, shape).map(|counts| self.map("divide", &[sums, counts]))
    }

    /// A window as long as the axis, which XLA knows for a scan.
    pub fn cumsum(&mut self, input: Id, op: &Cumsum) -> Result<Id> {
        let (mut shape, more) = (self.shape(input), usize::from(op.exclusive));
        let len = shape[op.axis].size().ok_or_else(|| error!("a window needs a fixed size"))?;
        let (ones, mut padding) = (vec![1; shape.len()], vec![[0, 0]; shape.len()]);
        let mut sizes = ones.clone();
        (sizes[op.axis], shape[op.axis]) = (len, (len + more).into());
        padding[op.axis][usize::from(op.reverse)] = (len - 1 + more) as i64;
        let sums = self.reduce_window(BinaryKind::Add, input, [sizes, ones], &padding, &shape)?;
        self.slice_axis(sums, op.axis, more * usize::from(op.reverse), len.into())
    }

    /// A stable sort, in which NaNs have a place and the two zeros are equal.
    pub fn top_k(&mut self, site: &Site, op: &TopK) -> Result<Ids> {
        let (input, last) = (site[op.input], site.result().rank() - 1);
        let is_float = self.dtype(input).is_float();
        let mut operands = vec![input, self.iota(DType::I32, &self.shape(input), last)?];
        if is_float {
            let zeros = self.filled_like(input, 0.0)?;
            let is_zero = self.compare("EQ", input, zeros);
            operands.insert(0, self.map("select", &[is_zero, zeros, input]));
        }
        let pairs =
            Vec::from_iter(operands.iter().flat_map(|&id| [id; 2]).map(|id| self.shaped(id, &[])));
        let comparator = self.region(pairs, |e, keys| {
            Ok(Ids::from_iter([match is_float {
                true => e.compare_by("TOTALORDER", "GT", keys[0], keys[1]),
                false => e.compare("GT", keys[0], keys[1]),
            }]))
        })?;
        let types = Vec::from_iter(operands.iter().map(|&id| self.ty(id)));
        let attributes = attributes![dimension: last, is_stable: true];
        let sorted = self.operation("sort", &operands, types, attributes, [comparator]);
        let first = |&id: &Id| self.slice_axis(id, last, 0, site.result().channels());
        sorted[usize::from(is_float)..].iter().map(first).collect()
    }

    pub fn all_reduce(&mut self, input: Id, op: &AllReduce) -> Result<Id> {
        let groups =
            op.groups.iter().map(|group| Vec::from_iter(group.iter().map(|&id| id as i64)));
        let attributes = attributes![replica_groups: matrix(&Vec::from_iter(groups))];
        let body = self.combiner(op.combine, input)?;
        Ok(self.operation("all_reduce", &[input], [self.ty(input)], attributes, [body])[0])
    }
}
