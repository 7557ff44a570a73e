//! Scales each channel of a tensor so that all of them fill the one grid that they share.
//!
//! The layer before the tensor multiplies its weights by the factors, and the layers after it
//! divide theirs, so the model computes the same. `links` finds the channels that must share a
//! factor, `factors` chooses them, and `apply` makes the new graph.

mod apply;
mod factors;
mod links;

use std::collections::HashSet;

use litesmith_ir::{Constant, Graph, Result};

use crate::Statistics;
use crate::plan::Plan;
use crate::ranges::Ranges;

/// The new graph with its statistics. Filters that are `shared` with other graphs stay as they are.
pub(crate) fn equalise(plan: &Plan, shared: &HashSet<Constant>) -> Result<(Graph, Statistics)> {
    let (ranges, links) = (Ranges::new(plan), links::Links::new(plan, shared));
    apply::apply(plan, &ranges, &links, &factors::choose(plan, &ranges, &links))
}
