//! What an op must say about itself, and the questions that it may ask.

use litesmith_kernels::Clamp;
use litesmith_kernels::gemm::Packed;
use smallvec::{SmallVec, smallvec};

use super::*;
use crate::evaluate::Env;
use crate::graph::MOST_TRACKED;
use crate::{Builder, Constant, Dim, Dims, Graph, Machine, Tensor, Tensors, ensure};

pub(crate) type Types = SmallVec<[Type; 1]>;

/// What is known of operands: at compile time a graph, at run time the tensors themselves.
pub trait Known {
    fn type_of(&self, value: Value) -> &Type;

    /// The elements of a small integer tensor, if anything is known of them.
    fn tracked(&self, value: Value) -> Option<&[Dim]>;

    /// The value of a scalar.
    fn number(&self, value: Value) -> Option<f64>;

    /// The elements of an integer tensor that stands for sizes or positions, known or not.
    fn sizes(&self, value: Value) -> Result<Dims> {
        let ty = self.type_of(value);
        ensure!(ty.dtype.is_index(), "sizes must be i32 or i64, not {ty}");
        let count = ty.element_count().size().filter(|&count| count <= MOST_TRACKED);
        let count = count.ok_or_else(|| error!("{ty} would decide a rank, which must be known"))?;
        Ok(self.tracked(value).map_or_else(|| Dims::from_elem(Dim::Unknown, count), Dims::from))
    }

    /// [`Known::sizes`], of which there must be `count`.
    fn exactly(&self, count: usize, value: Value) -> Result<Dims> {
        let sizes = self.sizes(value)?;
        ensure!(sizes.len() == count, "expected {count} sizes, found {}", self.type_of(value));
        Ok(sizes)
    }

    /// The type of a value that must have this rank.
    fn ranked(&self, rank: usize, value: Value) -> Result<&Type> {
        let ty = self.type_of(value);
        ensure!(ty.rank() == rank, "expected rank {rank}, found {ty}");
        Ok(ty)
    }

    /// The type of a value that must be `f32` or quantized, as the heavy kernels are.
    fn real(&self, value: Value) -> Result<&Type> {
        let ty = self.type_of(value);
        ensure!(ty.dtype == DType::F32 || ty.is_quantized(), "expected f32, found {ty}");
        Ok(ty)
    }

    /// The type of a value that arithmetic or logic applies to.
    fn numeric(&self, value: Value) -> Result<&Type> {
        let ty = self.type_of(value);
        ensure!(ty.dtype.is_numeric(), "does not apply to {ty}");
        Ok(ty)
    }

    /// The type of a value that holds positions.
    fn indices(&self, value: Value) -> Result<&Type> {
        let ty = self.type_of(value);
        ensure!(ty.dtype.is_index(), "indices must be i32 or i64, not {ty}");
        Ok(ty)
    }

    /// The type of `first`, whose element type `second` must have too.
    fn alike(&self, first: Value, second: Value) -> Result<&Type> {
        let (first, second) = (self.type_of(first), self.type_of(second));
        ensure!(
            first.dtype == second.dtype && first.is_quantized() == second.is_quantized(),
            "{first} and {second} have different element types"
        );
        Ok(first)
    }
}

/// The meaning of an op with one result.
pub(crate) trait Semantics {
    /// Checks the operands and gives the result's type.
    fn infer(&self, known: &dyn Known) -> Result<Type>;

    /// May assume that `infer` accepts the operands, and that none is quantized.
    fn eval(&self, env: &mut Env) -> Result<Tensor>;

    /// The elements of a small integer result, in terms of open dimensions.
    fn track(&self, _: &dyn Known) -> Option<Dims> {
        None
    }

    /// The result for constant operands, where it can be had without reading them.
    fn recipe(&self, _: &Graph, _shape: &[usize]) -> Option<Constant> {
        None
    }

    /// Constant weights in the form that `eval` wants, made once for many runs.
    fn pack(&self, _: &Graph, _: &mut Machine) -> Option<Vec<Packed>> {
        None
    }

    /// The same result from other ops, for targets that lack this one.
    fn decompose(&self, _: &mut Builder) -> Result<Option<Value>> {
        Ok(None)
    }
}

/// [`Semantics`] for any number of results.
pub(crate) trait Meaning {
    fn types(&self, known: &dyn Known) -> Result<Types>;
    fn evaluate(&self, env: &mut Env) -> Result<Tensors>;

    fn track(&self, _: &dyn Known) -> Option<Dims> {
        None
    }

    fn recipe(&self, _: &Graph, _shape: &[usize]) -> Option<Constant> {
        None
    }

    fn pack(&self, _: &Graph, _: &mut Machine) -> Option<Vec<Packed>> {
        None
    }

    fn decompose(&self, _: &mut Builder) -> Result<Option<Values>> {
        Ok(None)
    }
}

impl<T: Semantics> Meaning for T {
    fn types(&self, known: &dyn Known) -> Result<Types> {
        Ok(smallvec![self.infer(known)?])
    }

    fn evaluate(&self, env: &mut Env) -> Result<Tensors> {
        Ok(smallvec![self.eval(env)?])
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        Semantics::track(self, known)
    }

    fn recipe(&self, graph: &Graph, shape: &[usize]) -> Option<Constant> {
        Semantics::recipe(self, graph, shape)
    }

    fn pack(&self, graph: &Graph, machine: &mut Machine) -> Option<Vec<Packed>> {
        Semantics::pack(self, graph, machine)
    }

    fn decompose(&self, builder: &mut Builder) -> Result<Option<Values>> {
        Ok(Semantics::decompose(self, builder)?.map(|value| smallvec![value]))
    }
}

/// An op's struct, or [`Op`] for any op.
pub trait OpKind: Clone + 'static {
    const TAG: Option<Tag>;

    fn from_op(op: &Op) -> Option<&Self>;
}

impl OpKind for Op {
    const TAG: Option<Tag> = None;

    fn from_op(op: &Op) -> Option<&Self> {
        Some(op)
    }
}

impl Op {
    pub(crate) fn infer(&self, known: &dyn Known) -> Result<Types> {
        self.meaning().types(known).map_err(|error| error.context(self.name()))
    }

    pub fn pack(&self, graph: &Graph, machine: &mut Machine) -> Option<Vec<Packed>> {
        self.meaning().pack(graph, machine)
    }

    pub fn decompose(&self, builder: &mut Builder) -> Result<Option<Values>> {
        self.meaning().decompose(builder)
    }

    /// Whether equal operands always give equal results, so that the op may be folded or merged.
    pub fn is_pure(&self) -> bool {
        let pure = |region: &Region| {
            region.schedule().into_iter().all(|node| region.op_of(node).is_pure())
        };
        !matches!(
            self,
            Self::Random(_)
                | Self::AllReduce(_)
                | Self::Custom(_)
                | Self::Kept(Kept { meaning: None, .. })
        ) && self.regions().into_iter().all(pure)
    }

    /// Whether each element of the result depends only on the operands' elements in its place.
    pub fn is_elementwise(&self) -> bool {
        use Tag::*;
        matches!(self.tag(), Unary | LeakyRelu | Binary | Compare | Select | Cast)
    }

    /// The fused activation, if the op can have one.
    pub fn activation(&self) -> Option<Activation> {
        self.clone().activation_mut().copied()
    }

    /// The bounds that the op puts on its result, as an activation or by a fused one.
    pub fn clamp(&self) -> Clamp {
        let own = if let Self::Unary(op) = self { op.kind.as_activation() } else { None };
        self.activation().or(own).map_or(Clamp::NONE, Activation::clamp)
    }

    pub fn activation_mut(&mut self) -> Option<&mut Activation> {
        match self {
            Self::Binary(op) if op.kind.takes_activation() => Some(&mut op.activation),
            Self::Conv(Conv { activation, .. })
            | Self::Depthwise(Depthwise { activation, .. })
            | Self::TransposeConv(TransposeConv { activation, .. })
            | Self::FullyConnected(FullyConnected { activation, .. })
            | Self::Pool(Pool { activation, .. }) => Some(activation),
            _ => None,
        }
    }

    /// The weights of a convolution or a fully connected layer.
    pub fn weights(&self) -> Option<Weights> {
        let (input, filter, bias, output_axis) = match *self {
            Self::Conv(Conv { input, filter, bias, .. })
            | Self::TransposeConv(TransposeConv { input, filter, bias, .. })
            | Self::FullyConnected(FullyConnected { input, filter, bias, .. }) => {
                (input, filter, bias, 0)
            }
            Self::Depthwise(Depthwise { input, filter, bias, .. }) => (input, filter, bias, 3),
            _ => return None,
        };
        Some(Weights { input, filter, bias, output_axis })
    }

    /// The same op with these as its first operands.
    pub fn with_leading_operands(&self, operands: &[Value]) -> Self {
        let mut operands = operands.iter().copied();
        self.with_operands(|old| operands.next().unwrap_or(old))
    }
}

/// The first three operands of an op that is linear in its input.
#[derive(Clone, Copy)]
pub struct Weights {
    pub input: Value,
    pub filter: Value,
    pub bias: Value,
    /// The axis of `filter` that runs over the output channels.
    pub output_axis: usize,
}

impl Activation {
    pub fn clamp(self) -> Clamp {
        match self {
            Self::None => Clamp::NONE,
            Self::Relu => Clamp { low: 0.0, ..Clamp::NONE },
            Self::Relu6 => Clamp { low: 0.0, high: 6.0 },
            Self::ReluN1To1 => Clamp { low: -1.0, high: 1.0 },
        }
    }
}
