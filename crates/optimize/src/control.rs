//! Calls and conditionals.

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    rules![inline_call, take_decided_branch].into_iter().map(Rule::also_quantized).collect()
}

fn inline_call(r: &mut Rewriter, call: &Call) -> Match<Values> {
    Ok(r.inline(&call.body, &call.arguments)?)
}

/// if true { a } else { b }  =>  a
fn take_decided_branch(r: &mut Rewriter, op: &If) -> Match<Values> {
    let decision = r.splat(op.condition).ok_or(Miss::Absent)?;
    Ok(r.inline(if decision != 0.0 { &op.on_true } else { &op.on_false }, &op.arguments)?)
}
