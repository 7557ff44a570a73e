//! Reading and writing parts of a tensor.

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Dim, Result, Tensor, Value};

use super::emitter::{Emitter, attributes};
use super::lower::Site;
use super::obstacles::data_dependent;
use super::sizes::fixed;
use crate::mlir::Id;

impl Emitter<'_> {
    pub fn strided_slice(&mut self, site: &Site, op: &Slice) -> Result<Id> {
        let (mut starts, mut steps, mut backwards) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, Span { mut start, step, .. }) in op.spans(site.graph)?.into_iter().enumerate() {
            let step = step.fixed().filter(|_| start != Dim::Unknown);
            let step = step.ok_or_else(|| data_dependent("slice"))?;
            if step < 0 {
                backwards.push(axis);
                start = site.graph.shape(op.input)[axis].clone() - 1 - start;
            }
            starts.push(start);
            steps.push(step.abs());
        }
        let forwards = self.reverse(site[op.input], backwards);
        self.slice(forwards, &starts, steps, &site.result().shape)
    }

    pub fn extract(&mut self, site: &Site, op: &Extract) -> Result<Id> {
        let (input, starts, shape) = (site[op.input], site.sizes(op.begin)?, &site.result().shape);
        if !starts.contains(&Dim::Unknown) {
            return self.slice(input, &starts, vec![1; shape.len()], shape);
        }
        let ty = self.shaped(input, shape);
        if let Some(sizes) = fixed(shape) {
            let operands = [vec![input], self.positions(site, op.begin)?].concat();
            return Ok(self.op("dynamic_slice", &operands, ty, attributes![slice_sizes: sizes]));
        }
        // Once the sizes are known, consumers take limits of this form for a `dynamic_slice`.
        let starts = self.position_vector(site, op.begin)?;
        let (sizes, steps) =
            (self.size_vector(shape)?, self.size_vector(&vec![1.into(); shape.len()])?);
        let limits = self.map("add", &[starts, sizes]);
        Ok(self.op("real_dynamic_slice", &[input, starts, limits, steps], ty, attributes![]))
    }

    pub fn overwrite(&mut self, site: &Site, op: &Overwrite) -> Result<Id> {
        let operands =
            [vec![site[op.input], site[op.update]], self.positions(site, op.begin)?].concat();
        Ok(self.op("dynamic_update_slice", &operands, self.ty(operands[0]), attributes![]))
    }

    fn position_vector(&mut self, site: &Site, positions: Value) -> Result<Id> {
        let wide = self.convert(site[positions], DType::I64);
        self.reshape(wide, &[site.graph.type_of(positions).element_count()])
    }

    /// Each element as an `i64` scalar.
    fn positions(&mut self, site: &Site, positions: Value) -> Result<Vec<Id>> {
        let vector = self.position_vector(site, positions)?;
        let scalar = |(index, known): (usize, &Dim)| match known {
            Dim::Unknown => {
                self.slice_axis(vector, 0, index, 1.into()).and_then(|one| self.reshape(one, &[]))
            }
            known => self.size(known),
        };
        site.sizes(positions)?.iter().enumerate().map(scalar).collect()
    }

    pub fn gather(&mut self, site: &Site, op: &Gather) -> Result<Id> {
        let (mut indices, places) = (site[op.indices], site.graph.shape(op.indices));
        if op.batch_axes > 0 {
            // The first stable version has no batching axes, so each index names its batch too.
            let (column, mut columns) = ([places, &[1.into()]].concat(), Vec::new());
            for axis in 0..op.batch_axes {
                columns.push(self.iota(self.dtype(indices), &column, axis)?);
            }
            columns.push(self.reshape(indices, &column)?);
            indices = self.concatenate(&columns, places.len());
        }
        let after = op.axis + places.len() - op.batch_axes;
        let offsets = (op.batch_axes..op.axis).chain(after..site.result().rank()).collect();
        let indexed = (0..op.batch_axes).chain([op.axis]).collect();
        self.pick(site, [site[op.input], indices], places.len(), indexed, offsets)
    }

    pub fn gather_nd(&mut self, site: &Site, op: &GatherNd) -> Result<Id> {
        let last = site.graph.rank(op.indices) - 1;
        let indexed = (0..depth(site, op.indices)).collect();
        let offsets = (last..site.result().rank()).collect();
        self.pick(site, [site[op.input], site[op.indices]], last, indexed, offsets)
    }

    /// Takes one index of the `indexed` axes, and all of the others, which become the `offsets`.
    fn pick(
        &mut self,
        site: &Site,
        [input, indices]: [Id; 2],
        coordinate_axis: usize,
        indexed: Vec<usize>,
        offsets: Vec<usize>,
    ) -> Result<Id> {
        let (mut sizes, ty) = (self.shape(input), self.shaped(input, &site.result().shape));
        indexed.iter().for_each(|&axis| sizes[axis] = 1.into());
        let mut attributes = attributes![
            offset_dims: offsets,
            collapsed_slice_dims: indexed.clone(),
            start_index_map: indexed,
            index_vector_dim: coordinate_axis,
        ];
        let Some(sizes) = fixed(&sizes) else {
            let sizes = self.size_vector(&sizes)?;
            return Ok(self.op("dynamic_gather", &[input, indices, sizes], ty, attributes));
        };
        attributes.set("slice_sizes", sizes);
        Ok(self.op("gather", &[input, indices], ty, attributes))
    }

    pub fn scatter_nd(&mut self, site: &Site, op: &ScatterNd) -> Result<Id> {
        let zero = self.scalar(site.result().dtype, 0.0);
        let axes = [site.graph.rank(op.indices) - 1, depth(site, op.indices)];
        self.scatter(site, BinaryKind::Add, [zero, site[op.indices], site[op.updates]], axes)
    }

    /// A negative id is out of range, for which `scatter` drops the row.
    pub fn segment(&mut self, site: &Site, op: &Segment) -> Result<Id> {
        let dtype = site.result().dtype;
        let end = |real: f32, integer: i64| match dtype.is_float() {
            true => Tensor::from_f64s(dtype, &[], &[real.into()]),
            false => Tensor::from_i64s(dtype, &[], &[integer]),
        };
        let (combine, start) = match op.kind {
            SegmentKind::Sum => (BinaryKind::Add, end(0.0, 0)),
            SegmentKind::Product => (BinaryKind::Mul, end(1.0, 1)),
            SegmentKind::Max => (BinaryKind::Maximum, end(f32::MIN, dtype.integer_range().0)),
            SegmentKind::Min => (BinaryKind::Minimum, end(f32::MAX, dtype.integer_range().1)),
        };
        let operands = [self.literal(start), site[op.ids], site[op.input]];
        self.scatter(site, combine, operands, [site.graph.rank(op.ids), 1])
    }

    /// The first `places` axes of `indices` and `updates` correspond, and an index has `depth` numbers.
    fn scatter(
        &mut self,
        site: &Site,
        combine: BinaryKind,
        [start, indices, updates]: [Id; 3],
        [places, depth]: [usize; 2],
    ) -> Result<Id> {
        let blank = self.broadcast(start, &site.result().shape)?;
        if site.result().shape[..depth].iter().any(|size| size.is(0)) {
            return Ok(blank);
        }
        let attributes = attributes![
            update_window_dims: Vec::from_iter(places..self.shape(updates).len()),
            inserted_window_dims: Vec::from_iter(0..depth),
            scatter_dims_to_operand_dims: Vec::from_iter(0..depth),
            index_vector_dim: places,
        ];
        let (body, ty) = (self.combiner(combine, start)?, self.ty(blank));
        Ok(self.operation("scatter", &[blank, indices, updates], [ty], attributes, [body])[0])
    }
}

/// How many coordinates each index has.
fn depth(site: &Site, indices: Value) -> usize {
    site.graph.type_of(indices).channels().size().expect("the op's type rule has checked this")
}
