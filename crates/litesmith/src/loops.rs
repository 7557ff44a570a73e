//! Decides what becomes of a model's loops on LiteRT Micro. Unrolled, each step's operators take
//! room in the arena; kept, a loop holds several copies of what it carries; and an LSTM may be one
//! kernel.

use litesmith_ir::rewrite::{Pass, Rule};
use litesmith_ir::{DType, Module, Op};
use litesmith_optimize as optimize;
use litesmith_quantize::Settings;
use litesmith_target::micro::{fusing_lstms, is_fused_lstm};
use litesmith_tflite::{File, Planner};

use crate::passes::has_op;
use crate::{Quantize, Result, Target, apply_pass, passes};

/// Optimizes the module in whichever way gives the smallest arena. This is judged in floats, so
/// that it needs no calibration data, and saved statistics fit every conversion.
pub(crate) fn optimize(
    module: &mut Module,
    target: &Target,
    settings: Option<&Settings>,
) -> Result<()> {
    let mut forms = Vec::new();
    if has_op(module, |op| matches!(op, Op::While(_))) {
        // Other loops may need other ranges in each turn, which only straight code has.
        let stay = if settings.is_some() { optimize::is_recurrent } else { |_: &Op| true };
        let kept = optimized(module, settings, stay, Vec::new())?;
        if settings.is_none_or(|it| it.recipe.modes().all(|mode| mode == Quantize::Int8)) {
            let fused = optimized(&kept, settings, stay, fusing_lstms())?;
            forms.extend(has_op(&fused, is_fused_lstm).then_some(fused));
        }
        forms.push(kept);
    }
    forms.insert(0, optimized(module, settings, |_| false, Vec::new())?);
    if forms.len() > 1 {
        let dtype = settings.and_then(|it| it.recipe.mode.activations()).unwrap_or(DType::F32);
        forms.sort_by_cached_key(|form| arena(form, target, dtype).unwrap_or(u64::MAX));
    }
    *module = forms.swap_remove(0);
    Ok(())
}

fn optimized(
    module: &Module,
    settings: Option<&Settings>,
    stay: fn(&Op) -> bool,
    more: Vec<Rule<'static>>,
) -> Result<Module> {
    let usual = if settings.is_some() { optimize::all_for_quantizing() } else { optimize::all() };
    let pass = Pass::new(optimize::for_memory(usual, stay).into_iter().chain(more).collect());
    let mut module = module.clone();
    for function in &mut module.functions {
        apply_pass(&mut function.graph, "optimize", &pass, &mut |_| ())?;
    }
    Ok(module)
}

/// About what Micro would report, if the tensors held `dtype` in place of floats.
fn arena(module: &Module, target: &Target, dtype: DType) -> Option<u64> {
    let mut module = module.clone();
    passes::fit_compactly(&mut module, target).and_then(|()| target.check(&module)).ok()?;
    let file = File::new(&module, Planner::Micro).ok()?;
    let (needs, narrowing) = (file.micro_needs()?, (DType::F32.width() / dtype.width()) as u64);
    Some(needs.used_bytes - needs.tensor_bytes + needs.tensor_bytes / narrowing)
}
