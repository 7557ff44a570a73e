//! Scales each channel of a tensor so that all of them fill the one grid that they share.
//!
//! The layer before the tensor multiplies its weights by the factors, and the layers after it
//! divide theirs, so the model computes the same. `links` finds the channels that must share a
//! factor, `factors` chooses them with the help of `balance` and `timing`, and `apply` makes the new graph.

mod apply;
mod balance;
mod factors;
mod links;
mod timing;

use std::collections::HashSet;

use litesmith_ir::{Constant, Graph, Result};

use crate::Statistics;
use crate::plan::Plan;
use crate::sensitivity::Sensitivity;

/// The new graph with its statistics. Filters that are `shared` with other graphs stay as they are.
pub(crate) fn equalise(
    plan: &Plan,
    sensitivity: &Sensitivity,
    shared: &HashSet<Constant>,
) -> Result<(Graph, Statistics)> {
    let links = links::Links::new(plan, shared);
    apply::apply(plan, sensitivity, &links, &factors::choose(plan, sensitivity, &links))
}
