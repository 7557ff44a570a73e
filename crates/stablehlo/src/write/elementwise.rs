//! Ops on each element by itself. Their operands have one shape.

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Dim, Result, bail};

use super::emitter::{Emitter, attributes};
use super::lower::Site;
use crate::mlir::{Element, Id, Type};

fn is_unsigned(dtype: DType) -> bool {
    !dtype.is_float() && dtype.integer_range().0 == 0
}

impl Emitter<'_> {
    pub fn unary(&mut self, kind: UnaryKind, x: Id) -> Result<Id> {
        use UnaryKind::*;
        if let Some(activation) = kind.as_activation() {
            return self.activate(x, activation);
        }
        let name = match kind {
            Abs if is_unsigned(self.dtype(x)) => return Ok(x),
            Sign if is_unsigned(self.dtype(x)) => return self.clamp(x, [None, Some(1.0)]),
            Abs | Sign | Floor | Ceil | Sqrt | Rsqrt | Log | Tanh | Logistic | Not => kind.name(),
            Neg => "negate",
            Round => "round_nearest_even",
            Exp => "exponential",
            Expm1 => "exponential_minus_one",
            Log1p => "log_plus_one",
            Sin => "sine",
            Cos => "cosine",
            _ => bail!("StableHLO has no op for {}", kind.name()),
        };
        Ok(self.map(name, &[x]))
    }

    pub fn binary(&mut self, kind: BinaryKind, x: Id, mut y: Id) -> Result<Id> {
        use BinaryKind::*;
        let dtype = self.dtype(x);
        if matches!(kind, ShiftLeft | ShiftRight) {
            y = self.clamp(y, [Some(0.0), Some((8 * dtype.width() - 1) as f64)])?;
        }
        let name = match kind {
            Add | Maximum | Minimum | And | Or | Atan2 | Remainder | ShiftLeft => kind.name(),
            Sub => "subtract",
            Mul => "multiply",
            Div => "divide",
            Pow => "power",
            BitAnd => "and",
            BitOr => "or",
            BitXor => "xor",
            ShiftRight if is_unsigned(dtype) => "shift_right_logical",
            ShiftRight => "shift_right_arithmetic",
            _ => bail!("StableHLO has no op for {}", kind.name()),
        };
        Ok(self.map(name, &[x, y]))
    }

    fn clamp(&mut self, mut x: Id, bounds: [Option<f64>; 2]) -> Result<Id> {
        for (name, bound) in ["maximum", "minimum"].into_iter().zip(bounds) {
            if let Some(bound) = bound.filter(|&bound| self.can_exceed(x, bound)) {
                let bound = self.filled_like(x, bound)?;
                x = self.map(name, &[x, bound]);
            }
        }
        Ok(x)
    }

    pub fn activate(&mut self, x: Id, activation: Activation) -> Result<Id> {
        let bounds = [activation.clamp().low, activation.clamp().high];
        self.clamp(x, bounds.map(|bound| bound.is_finite().then_some(bound.into())))
    }

    pub fn comparison(&mut self, site: &Site, op: &Compare) -> Result<Id> {
        let [x, y] = self.broadcast_all([site[op.lhs], site[op.rhs]], &site.result().shape)?;
        let direction = match op.kind {
            CompareKind::Equal => "EQ",
            CompareKind::NotEqual => "NE",
            CompareKind::Less => "LT",
            CompareKind::LessEqual => "LE",
            CompareKind::Greater => "GT",
            CompareKind::GreaterEqual => "GE",
        };
        Ok(self.compare(direction, x, y))
    }

    pub fn compare(&mut self, direction: &str, x: Id, y: Id) -> Id {
        let order = match self.dtype(x) {
            dtype if dtype.is_float() => "FLOAT",
            dtype if is_unsigned(dtype) => "UNSIGNED",
            _ => "SIGNED",
        };
        self.compare_by(order, direction, x, y)
    }

    pub fn compare_by(&mut self, order: &str, direction: &str, x: Id, y: Id) -> Id {
        let ty = Type::ranked(Element::Plain(DType::Bool), self.shape(x));
        self.op(
            "compare",
            &[x, y],
            ty,
            attributes![comparison_direction: direction, compare_type: order],
        )
    }

    pub fn convert(&mut self, x: Id, to: DType) -> Id {
        let to = Element::Plain(to);
        if self.element(x) == to { x } else { self.retype("convert", x, to) }
    }

    pub fn part(&mut self, kind: PartKind, z: Id) -> Id {
        let name = match kind {
            PartKind::Real => "real",
            PartKind::Imaginary => "imag",
            PartKind::Magnitude => "abs",
        };
        self.retype(name, z, Element::Plain(DType::F32))
    }

    /// StableHLO cannot read complex numbers as anything else, so those go by way of their parts.
    pub fn bitcast(&mut self, x: Id, to: &litesmith_ir::Type) -> Result<Id> {
        let with_last = |shape: &[Dim], size: i64| [shape, &[size.into()]].concat();
        let (from, shape, rank) = (self.dtype(x), self.shape(x), to.rank());
        match (from, to.dtype) {
            _ if from == to.dtype => Ok(x),
            (DType::C64, _) => {
                let parts = [PartKind::Real, PartKind::Imaginary].map(|kind| self.part(kind, x));
                let [real, imaginary] = parts.map(|part| self.reshape(part, &with_last(&shape, 1)));
                let pairs = self.concatenate(&[real?, imaginary?], shape.len());
                self.bitcast_whole(pairs, to)
            }
            (_, DType::C64) => {
                let pairs = litesmith_ir::Type::new(DType::F32, with_last(&to.shape, 2));
                let pairs = self.bitcast_whole(x, &pairs)?;
                let [real, imaginary] = [0, 1].map(|index| {
                    let part = self.slice_axis(pairs, rank, index, 1.into())?;
                    self.reshape(part, &to.shape)
                });
                Ok(self.op(
                    "complex",
                    &[real?, imaginary?],
                    super::quantized::ty(to),
                    attributes![],
                ))
            }
            _ => Ok(self.op("bitcast_convert", &[x], super::quantized::ty(to), attributes![])),
        }
    }

    /// The same bytes in any type and shape.
    fn bitcast_whole(&mut self, x: Id, to: &litesmith_ir::Type) -> Result<Id> {
        let (from, width, mut shape) = (self.dtype(x).width(), to.dtype.width(), self.shape(x));
        let (mut x, count) = (x, to.element_count());
        if from < width {
            x = self.reshape(x, &[count.clone(), (width / from).into()])?;
            shape = [count][..].into();
        } else if from > width {
            shape.push((from / width).into());
        }
        let cast = self.bitcast(x, &litesmith_ir::Type::new(to.dtype, shape))?;
        self.reshape(cast, &to.shape)
    }
}
