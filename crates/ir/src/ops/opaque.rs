//! Ops whose results cannot be known before the model runs on its device.

use std::f32::consts::TAU;

use super::*;
use crate::evaluate::Env;
use crate::{Tensor, Tensors, ensure};

impl Semantics for Random {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        Ok(Type::new(DType::F32, known.sizes(self.shape)?))
    }

    /// The right distribution, but the same numbers each time, so that calibration is repeatable.
    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (mut out, mut rng) = (
            env.result(),
            fastrand::Rng::with_seed(self.seed[0].wrapping_add(self.seed[1]) as u64),
        );
        out.values_mut().fill_with(|| match self.kind {
            RandomKind::Uniform => rng.f32(),
            RandomKind::Normal => (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (TAU * rng.f32()).cos(),
        });
        Ok(out)
    }
}

impl AllReduce {
    pub fn replicas(&self) -> usize {
        self.groups.iter().map(Vec::len).sum()
    }

    fn is_alone(&self) -> bool {
        self.groups.iter().all(|group| group.len() == 1)
    }
}

impl Semantics for AllReduce {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let mut members = self.groups.concat();
        members.sort_unstable();
        let even = self.groups.iter().all(|group| group.len() == self.groups[0].len());
        ensure!(
            even && !members.is_empty() && members.iter().copied().eq(0..members.len()),
            "{:?} does not divide the replicas into groups of one size",
            self.groups
        );
        let (lhs, rhs, activation) = (self.input, self.input, Activation::None);
        ensure!(
            self.combine.commutes(),
            "{} depends on the order of the replicas",
            self.combine.name()
        );
        Binary { kind: self.combine, lhs, rhs, activation }.infer(known)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        ensure!(
            self.is_alone(),
            "all_reduce needs {} replicas, and only one runs here",
            self.replicas()
        );
        Ok(env.get(self.input).clone())
    }

    fn decompose(&self, _: &mut crate::Builder) -> Result<Option<Value>> {
        Ok(self.is_alone().then_some(self.input))
    }
}

impl Meaning for Custom {
    fn types(&self, _: &dyn Known) -> Result<Types> {
        Ok(self.results.iter().cloned().collect())
    }

    fn evaluate(&self, _: &mut Env) -> Result<Tensors> {
        Err(no_kernel(&self.code))
    }
}

pub(super) fn no_kernel(name: &str) -> crate::Diagnostic {
    error!("the custom op {name} has no kernel here").help(
        "define it with `--define`, convert without quantizing, or cut the op off with `--outputs`",
    )
}
