//! Where a model's ops run, as text and as JSON.

use litesmith::words::shown;
use litesmith::{Placed, Placement};
use serde_json::{Value, json};

pub fn op_line(placed: &Placed) -> String {
    let (time, name) = (placed.nanoseconds / 1e6, shown(&placed.origin.to_string()));
    format!("  {:8} {time:9.3} ms  {:16} {name}", placed.device_name(), placed.op)
}

pub fn json(placement: &Placement) -> Value {
    let op = |placed: &Placed| {
        let reasons = placed
            .passed_over
            .iter()
            .map(|(device, why)| json!({"device": device, "reason": why.message()}));
        json!({
            "op": placed.op,
            "names": Value::from_iter(placed.origin.names().iter().map(|name| &**name)),
            "device": placed.device,
            "passed_over": Value::from_iter(reasons),
            "may_be_wrong": placed.doubt.as_ref().map(|why| why.message()),
            "milliseconds": placed.nanoseconds / 1e6,
        })
    };
    json!({
        "whole": placement.ops.iter().all(|placed| placed.passed_over.is_empty()),
        "handovers": placement.handovers,
        "milliseconds": placement.nanoseconds / 1e6,
        "costs_are_measured": placement.measured,
        "ops": Value::from_iter(placement.ops.iter().map(op)),
    })
}
