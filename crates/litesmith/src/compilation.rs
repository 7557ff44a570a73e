//! The stages between reading and writing: optimize, fit, quantize, tune.

use std::path::Path;

use litesmith_ir::events::stage;
use litesmith_ir::{Module, Op};
use litesmith_quantize::{Recipe, Settings};
use litesmith_target::{Runtime, Target};

use crate::passes::{self, any_node, has_op};
use crate::quantizing::{Keepsakes, quantize};
use crate::source::Source;
use crate::unfold::unfold_matmuls;
use crate::{Fault, Format, Listener, Options, Quantize, Result, Summary, loops, run_pass};

/// What stays the same through those stages.
pub(crate) struct Compilation<'a> {
    pub model: &'a Path,
    pub kind: Source,
    pub format: Format,
    pub target: &'a Target,
    pub options: &'a Options,
    pub listener: &'a Listener<'a>,
}

impl Compilation<'_> {
    /// Optimizes the module, fits it to the target, and quantizes it if there are `settings`.
    pub fn compile(
        &self,
        module: &mut Module,
        settings: Option<Settings>,
        summary: &mut Summary,
    ) -> Result<Option<Keepsakes>> {
        let kept = match settings {
            Some(settings) => Some(self.in_integers(module, settings, summary)?),
            None => self.in_floats(module).map(|()| None)?,
        };
        if self.options.quirks.unfold_matmuls {
            Fault::Target.of(unfold_matmuls(module))?;
        }
        Ok(kept)
    }

    pub fn optimize(&self, module: &mut Module, settings: Option<&Settings>) -> Result<()> {
        let passes: &[&str] = match settings {
            Some(settings) if settings.recipe.needs_ranges() => &["unroll"],
            Some(_) => &["optimize"],
            None if self.kind == Source::Tflite => &["tidy"],
            None => &["optimize", "floats"],
        };
        stage(self.listener, "optimize", None, || {
            if settings.map_or(self.is_new_for_micro(), |it| it.saves_arena(self.target)) {
                return loops::optimize(module, self.target, settings);
            }
            passes.iter().try_for_each(|pass| run_pass(module, pass, &mut |_| ()))
        })
    }

    fn is_new_for_micro(&self) -> bool {
        self.kind != Source::Tflite && self.target.runtime() == Runtime::Micro
    }

    fn in_floats(&self, module: &mut Module) -> Result<()> {
        let Self { target, listener, .. } = *self;
        let fit = if self.is_new_for_micro() { passes::fit_compactly } else { passes::fit };
        self.optimize(module, None)?;
        stage(listener, "fit", None, || fit(module, target))?;
        if self.kind != Source::Tflite {
            stage(listener, "tune", None, || passes::tune(module, target))?;
        }
        Ok(())
    }

    fn in_integers(
        &self,
        module: &mut Module,
        settings: Settings,
        summary: &mut Summary,
    ) -> Result<Keepsakes> {
        let has_trained_grids = has_trained_grids(module);
        self.optimize(module, Some(&settings))?;
        let kept = quantize(self, module, settings, summary)?;
        if self.format == Format::Stablehlo {
            run_pass(module, "merge-quantize", &mut |_| ())?;
            if !has_trained_grids {
                run_pass(module, "merge-dequantize", &mut |_| ())?;
            }
        }
        Ok(kept)
    }
}

/// Whether the source rounds any of its activations.
pub fn has_trained_grids(module: &Module) -> bool {
    any_node(module, |graph, node| {
        matches!(graph.op_of(node), Op::FakeQuantize(_))
            || graph.results(node).iter().any(|&result| graph.type_of(result).is_quantized())
    })
}

/// ONNX and StableHLO spell an integer op as a float one between roundings, and runtimes are to join those.
pub(crate) fn trained_settings(kind: Source, module: &Module) -> Option<Settings> {
    let rounds = matches!(kind, Source::Onnx | Source::Stablehlo)
        && has_op(module, |op| matches!(op, Op::Quantize(_)));
    rounds.then(|| Settings {
        recipe: Recipe::uniform(Quantize::Int8),
        only_trained: true,
        ..Settings::default()
    })
}
