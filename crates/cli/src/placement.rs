//! Where a model's ops run, as text and as JSON.

use std::collections::BTreeMap;

use litesmith::{Placed, Placement};
use serde_json::{Value, json};

use crate::describe::{counted, shown};

fn device(placed: &Placed) -> &str {
    placed.device.as_deref().unwrap_or("nothing")
}

/// Each line's label and text.
pub fn lines(placement: &Placement) -> Vec<(&'static str, String)> {
    const MOST_PLACES: usize = 3;
    let (mut counts, mut reasons) = (BTreeMap::new(), BTreeMap::<_, Vec<String>>::new());
    for placed in &placement.ops {
        *counts.entry(format!("on {}", device(placed))).or_insert(0) += 1;
        for (device, why) in &placed.passed_over {
            reasons.entry(("fallback", device.as_str(), why.message())).or_default().push(placed.origin.to_string());
        }
        if let Some(why) = &placed.doubt {
            reasons.entry(("wrong", device(placed), why.message())).or_default().push(placed.origin.to_string());
        }
    }
    let handovers = match placement.handovers {
        0 => String::new(),
        count => format!(", with {count} handover{}", if count == 1 { "" } else { "s" }),
    };
    let mut lines = vec![("placed", counted(counts) + &handovers)];
    for ((label, device, why), places) in reasons {
let risk = if label == "wrong" { "may give wrong numbers, as it " } else { "" };
 let mut line = format!("{device} {risk}has {why}, at {}", places[..places.len().min(MOST_PLACES)].join(", "));
        if places.len() > MOST_PLACES {
            line += &format!(" and {} more", places.len() - MOST_PLACES);
        }
        lines.push((label, shown(&line)));
    }
    let basis = if placement.measured { "costs measured on one x86 core" } else { "estimated costs" };
    lines.push(("time", format!("about {:.3} ms, from {basis}", placement.nanoseconds / 1e6)));
    lines
}

pub fn op_line(placed: &Placed) -> String {
    let (time, name) = (placed.nanoseconds / 1e6, shown(&placed.origin.to_string()));
    format!("  {:8} {time:9.3} ms  {:16} {name}", device(placed), placed.op)
}

pub fn json(placement: &Placement) -> Value {
    let op = |placed: &Placed| {
        let reasons = placed.passed_over.iter().map(|(device, why)| json!({"device": device, "reason": why.message()}));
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
