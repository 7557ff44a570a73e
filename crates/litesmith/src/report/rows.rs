//! What each op of a model stores, computes and costs.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use litesmith_exec::{Histogram, Layer, Step, named_values};
use litesmith_ir::{Constant, Graph, Module, Node, Type, Value};
use litesmith_quantize::Blame;

use crate::inspect::stored_weights;
use crate::{Placed, Placement};

pub(super) struct Row {
    pub names: Vec<Arc<str>>,
    pub op: String,
    /// Without its grid.
    pub result: Option<Type>,
    /// Whether it is inside a loop or a branch.
    pub nested: bool,
    /// Its largest weights, and the name of their stored type.
    pub weights: Option<(Constant, Type, String)>,
    /// Weights that several ops share count for the first.
    pub bytes: u64,
    pub multiply_adds: u64,
    pub on_integers: bool,
    /// Its index in the placement.
    pub placed: usize,
    /// Whether its result is the one that its name stands for.
    is_named: bool,
    pub layer: Option<Layer>,
    /// The noise that it alone causes in the outputs, relative to their power.
    pub blame: Option<f64>,
}

impl Row {
    pub fn name(&self) -> &str {
        let last = self.names.last().map_or("", |name| name);
        last.strip_suffix(litesmith_exec::RESCALED).unwrap_or(last)
    }

    pub fn is_rescaled(&self) -> bool {
        self.layer.as_ref().is_some_and(|layer| layer.rescaled)
    }

    pub fn placed<'p>(&self, placement: &'p Placement) -> &'p Placed {
        &placement.ops[self.placed]
    }

    /// How its weights lie on their grid, in steps, if they have one.
    pub fn weight_histogram(&self) -> Option<Histogram> {
        let (weights, ty, _) = self.weights.as_ref()?;
        let mut histogram =
            Histogram::new(ty.quantization.as_ref()?.stored_range(ty.dtype), 1.0, 0);
        for tile in weights.tiles() {
            let steps = weights.evaluate(tile, &mut Default::default()).to_f64s();
            steps.into_iter().for_each(|step| histogram.add(step, step));
        }
        Some(histogram)
    }
}

/// The rows of all functions in the order of a [`Placement`], and each function's part of them.
pub(super) fn rows(module: &Module) -> (Vec<Row>, Vec<Range<usize>>) {
    let mut table = Table::default();
    let parts = module.functions.iter().map(|function| {
        let start = table.rows.len();
        table.add(&function.graph, false);
        start..table.rows.len()
    });
    let parts = parts.collect();
    (table.rows, parts)
}

#[derive(Default)]
struct Table {
    rows: Vec<Row>,
    seen: HashSet<Constant>,
    ops: usize,
}

impl Table {
    fn add(&mut self, graph: &Graph, nested: bool) {
        let named: HashSet<Value> = named_values(graph).iter().map(|named| named.1).collect();
        for node in graph.schedule() {
            self.ops += 1;
            // An op that only widens weights counts as part of their layer.
            if !Step::is_needed(graph, node) {
                continue;
            }
            let (op, result) = (graph.op_of(node), graph.results(node).first());
            let plain = |&value| Type { quantization: None, ..graph.type_of(value).clone() };
            let mut row = Row {
                names: graph.origin_of(node).names().into(),
                op: match op {
                    litesmith_ir::Op::Kept(kept) => kept.form.name().to_lowercase(),
                    _ => op.name().into(),
                },
                result: result.map(plain),
                nested,
                weights: None,
                bytes: 0,
                multiply_adds: 0,
                on_integers: result.is_some_and(|&value| graph.type_of(value).is_quantized()),
                placed: self.ops - 1,
                is_named: !nested && result.is_some_and(|value| named.contains(value)),
                layer: None,
                blame: None,
            };
            self.count(&mut row, graph, node);
            // The meaning of a kept operator is no part of the file, but says what it computes.
            let written = op.written_regions();
            for region in op.regions() {
                if !written.iter().any(|&other| std::ptr::eq(other, region)) {
                    region.walk(&mut |graph, node| self.count(&mut row, graph, node));
                }
            }
            self.rows.push(row);
            written.iter().for_each(|region| self.add(region, true));
        }
    }

    fn count(&mut self, row: &mut Row, graph: &Graph, node: Node) {
        row.multiply_adds = row.multiply_adds.saturating_add(graph.multiply_adds(node));
        for operand in graph.op_of(node).operands() {
            let widener = graph.producer(operand).filter(|_| graph.is_weight(operand));
            let operand = widener.map_or(operand, |node| graph.op_of(node).operands()[0]);
            let Some((constant, stored)) = stored_weights(graph, operand) else { continue };
            let ty = graph.type_of(operand);
            if self.seen.insert(constant.clone()) {
                let bits = ty.quantization.as_ref().and_then(|grid| grid.bits).unwrap_or(8);
                row.bytes += (constant.byte_len() as u64 * u64::from(bits)).div_ceil(8);
            }
            if row.weights.as_ref().is_none_or(|(largest, ..)| largest.len() < constant.len()) {
                row.weights = Some((constant.clone(), ty.clone(), stored));
            }
        }
    }
}

/// Gives the rows of one function what was measured of them.
pub(super) fn attach(rows: &mut [Row], layers: &[Layer], blamed: &[Blame]) {
    let layers: HashMap<&str, _> = layers.iter().map(|layer| (&*layer.other_name, layer)).collect();
    let mut products = HashMap::<Arc<str>, usize>::new();
    for (index, row) in rows.iter_mut().enumerate() {
        row.layer = layers.get(row.name()).filter(|_| row.is_named).map(|&layer| layer.clone());
        for name in row.names.iter().filter(|_| row.multiply_adds > 0) {
            products.entry(name.clone()).or_insert(index);
        }
    }
    for blame in blamed {
        if let Some(&index) = products.get(&*blame.name) {
            *rows[index].blame.get_or_insert(0.0) += blame.noise;
        }
    }
}
