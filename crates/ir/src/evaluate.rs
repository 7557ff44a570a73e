//! Runs one op on tensors. Constant folding and the executor both come through here.

use litesmith_kernels::gemm::Packed;
use litesmith_kernels::strided::{self, Layout};
use litesmith_kernels::{Cpu, Pool};
use litesmith_tensor::Extents;
use smallvec::SmallVec;

use crate::graph::MOST_TRACKED;
use crate::ops::{Known, Types};
use crate::{Dim, Dims, Graph, Op, Result, Tensor, Type, Value, ensure};

pub type Tensors = SmallVec<[Tensor; 1]>;

/// Where a running op finds its operands.
pub trait Frame {
    fn tensor(&self, value: Value) -> &Tensor;

    /// Runs the op's region with this index in [`Op::regions`].
    fn run_region(
        &self,
        index: usize,
        arguments: Vec<Tensor>,
        on: &mut Machine,
    ) -> Result<Vec<Tensor>>;
}

/// What one thread computes with.
pub struct Machine {
    pub cpu: Cpu,
    pub pool: Pool,
}

impl Machine {
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, pool: Pool::default() }
    }

    /// `types` are those of the results, and `packed` is what [`Op::pack`] gave, if it was called.
    pub fn evaluate(
        &mut self,
        graph: &Graph,
        op: &Op,
        types: &[Type],
        frame: &dyn Frame,
        packed: Option<&[Packed]>,
    ) -> Result<Tensors> {
        // Where the types leave something open, the type rule is run again on the actual shapes.
        // That checks the operands, so kernels need not.
        let is_open = |ty: &Type| ty.shape.iter().any(|dim| dim.fixed().is_none());
        let unchecked = |&operand: &Value| {
            let ty = graph.type_of(operand);
            is_open(ty) || ty.dtype.is_index() && graph.constant(operand).is_none()
        };
        let actual: Types;
        let types = if types.iter().any(is_open) || op.operands().iter().any(unchecked) {
            actual = op.infer(&Actual::new(graph, op, frame))?;
            actual.iter().try_for_each(Type::check)?;
            // Sizes that overflow are unknown too, though the op takes them for certain.
            let finds_sizes = !op.regions().is_empty()
                || matches!(op, Op::Nonzero(_) | Op::Unique(_) | Op::Custom(_) | Op::Kept(_));
            ensure!(finds_sizes || !actual.iter().any(is_open), "a size is out of range");
            &actual
        } else {
            types
        };
        op.meaning().evaluate(&mut Env { graph, frame, machine: self, types, packed })
    }
}

/// What is known of an op's operands when it is about to run, sorted by value.
struct Actual<'a> {
    frame: &'a dyn Frame,
    operands: SmallVec<[(Value, Type, Option<Dims>); 3]>,
}

impl<'a> Actual<'a> {
    fn new(graph: &Graph, op: &Op, frame: &'a dyn Frame) -> Self {
        let describe = |value: Value| {
            if graph.constant(value).is_some() {
                return (value, graph.type_of(value).clone(), graph.tracked(value).map(Dims::from));
            }
            let tensor = frame.tensor(value);
            let tracked = tensor.dtype().is_index() && tensor.len() <= MOST_TRACKED;
            let sizes = tracked.then(|| tensor.to_i64s().into_iter().map(Dim::Fixed).collect());
            (
                value,
                graph.type_of(value).with_shape(tensor.shape().iter().map(|&s| s.into())),
                sizes,
            )
        };
        let mut operands = op.operands();
        operands.sort();
        Self { frame, operands: operands.into_iter().map(describe).collect() }
    }

    fn operand(&self, value: Value) -> &(Value, Type, Option<Dims>) {
        &self.operands[self.operands.partition_point(|operand| operand.0 < value)]
    }
}

impl Known for Actual<'_> {
    fn type_of(&self, value: Value) -> &Type {
        &self.operand(value).1
    }

    fn tracked(&self, value: Value) -> Option<&[Dim]> {
        self.operand(value).2.as_deref()
    }

    fn number(&self, value: Value) -> Option<f64> {
        Some(self.frame.tensor(value)).filter(|tensor| tensor.len() == 1).map(|t| t.to_f64s()[0])
    }
}

/// An op's view of the run that it is part of.
pub(crate) struct Env<'a> {
    pub graph: &'a Graph,
    pub frame: &'a dyn Frame,
    pub machine: &'a mut Machine,
    pub types: &'a [Type],
    pub packed: Option<&'a [Packed]>,
}

impl<'a> Env<'a> {
    pub fn cpu(&self) -> Cpu {
        self.machine.cpu
    }

    pub fn get(&self, value: Value) -> &'a Tensor {
        self.frame.tensor(value)
    }

    /// Does not load a constant, as `get` would.
    pub fn shape(&self, value: Value) -> &'a [usize] {
        self.graph
            .constant(value)
            .map_or_else(|| self.get(value).shape(), |constant| constant.shape())
    }

    pub fn integers(&self, value: Value) -> Vec<i64> {
        self.get(value).to_i64s()
    }

    pub fn result_shape(&self) -> Extents {
        self.types[0].extents().expect("the operands determine the result's shape")
    }

    /// The result, for the op to fill in.
    pub fn result(&mut self) -> Tensor {
        let shape = self.result_shape();
        Tensor::allocate(&mut self.machine.pool, self.types[0].dtype, &shape)
    }

    /// Copies `shape` elements between views of two tensors.
    pub fn copy(
        &self,
        shape: &[usize],
        (source, from): (&Tensor, &Layout),
        (out, to): (&mut Tensor, &Layout),
    ) {
        let width = source.dtype().width();
        strided::copy(self.cpu(), width, shape, (source.bytes(), from), (out.bytes_mut(), to));
    }

    /// A dense copy of a view of `source`.
    pub fn gathered(&mut self, source: &Tensor, shape: &[usize], view: &Layout) -> Tensor {
        let mut out = Tensor::allocate(&mut self.machine.pool, source.dtype(), shape);
        self.copy(shape, (source, view), (&mut out, &Layout::dense(shape)));
        out
    }

    /// Reads `source` as having `shape`, and reorders those axes.
    pub fn transposed(&mut self, source: &Tensor, shape: &[usize], order: &[usize]) -> Tensor {
        let permuted: Extents = order.iter().map(|&axis| shape[axis]).collect();
        self.gathered(source, &permuted, &Layout::dense(shape).permuted(order))
    }

    pub fn recycle(&mut self, tensor: Tensor) {
        tensor.recycle(&mut self.machine.pool);
    }
}
