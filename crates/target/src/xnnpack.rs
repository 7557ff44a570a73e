//! Forms that XNNPACK runs faster than the plain ones. Each is a loss, or no gain, on other devices.

mod borders;
mod depthwise;
mod elementwise;
mod layers;
mod strides;

use litesmith_ir::rewrite::Rule;

impl crate::Target {
    /// Faster forms that have new tensors in them. They go before calibration, which must see those.
    pub fn restructuring(&self) -> Vec<Rule<'static>> {
        self.for_xnnpack([strides::rules(), depthwise::rules()])
    }

    /// Faster forms that need no new ranges. They go last, when all numbers have been chosen.
    pub fn respelling(&self, integer_only: bool) -> Vec<Rule<'static>> {
        let detours = if integer_only { Vec::new() } else { elementwise::through_floats() };
        self.for_xnnpack([layers::rules(), elementwise::rules(), borders::rules(), detours])
    }

    fn for_xnnpack<const N: usize>(&self, rules: [Vec<Rule<'static>>; N]) -> Vec<Rule<'static>> {
        rules.into_iter().filter(|_| self.uses_xnnpack()).flatten().collect()
    }
}

/// What every file of rules imports.
mod prelude {
    pub use litesmith_ir::ops::*;
    pub use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, Rule, guard, pattern};
    pub use litesmith_ir::{Constant, DType, Dim, Quantization, Tensor, Value, rules};
}
