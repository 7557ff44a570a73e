//! The order in which the ops after a value would like to find it.

use litesmith_ir::{Graph, Node};

use super::axes::*;
use crate::prelude::*;

/// Starting an op costs about as much as moving this many elements.
const COST_OF_AN_OP: f64 = 4096.0;
const TYPICAL_OPEN_SIZE: i64 = 32;

fn element_count(shape: &[Dim]) -> f64 {
    let size = |size: &Dim| size.with_symbols_at(TYPICAL_OPEN_SIZE).unwrap_or(TYPICAL_OPEN_SIZE);
    shape.iter().map(|each| size(each).max(1) as f64).product()
}

pub(super) fn cost_of_moving(shape: &[Dim]) -> f64 {
    COST_OF_AN_OP + element_count(shape)
}

#[derive(Clone)]
pub(super) struct Wish {
    pub order: Order,
    /// What transposes further on will cost if the value is in another order.
    pub weight: f64,
}

pub(super) struct Wishes<'g> {
    graph: &'g Graph,
    /// By value.
    all: Vec<Vec<Wish>>,
}

impl<'g> Wishes<'g> {
    pub fn new(graph: &'g Graph, schedule: &[Node]) -> Self {
        let mut wishes = Self { graph, all: vec![Vec::new(); graph.value_count()] };
        graph.outputs().iter().for_each(|&output| wishes.need_plain(output));
        schedule.iter().rev().for_each(|&node| wishes.pass_up(node));
        wishes
    }

    pub fn strongest(&self, value: Value) -> Option<&Wish> {
        self.all[value.index()].iter().max_by(|a, b| a.weight.total_cmp(&b.weight))
    }

    /// What leaving `value` in `order` will cost. At worst it is moved at once.
    pub fn regret(&self, value: Value, order: &[usize]) -> f64 {
        let shape = self.graph.shape(value);
        let unmet = self.strongest(value).filter(|wish| !alike(shape, &wish.order, order));
        unmet.map_or(0.0, |wish| wish.weight.min(cost_of_moving(shape)))
    }

    fn add(&mut self, value: Value, order: Order, weight: f64) {
        let (shape, wishes) = (self.graph.shape(value), &mut self.all[value.index()]);
        match wishes.iter_mut().find(|wish| alike(shape, &wish.order, &order)) {
            Some(wish) => wish.weight += weight,
            None => wishes.push(Wish { order, weight }),
        }
    }

    fn need_plain(&mut self, value: Value) {
        if self.graph.rank(value) > 1 && self.graph.constant(value).is_none() {
            self.add(value, plain(self.graph.rank(value)), cost_of_moving(self.graph.shape(value)));
        }
    }

    fn pass_up(&mut self, node: Node) {
        let (graph, op) = (self.graph, self.graph.op_of(node));
        let (operands, result) = (op.operands(), graph.results(node)[0]);
        let flexible = Flexible::of(graph, op, result);
        if flexible.is_none() && !is_reshape(op) && !matches!(op, Op::Transpose(_) | Op::Shape(_)) {
            // A product takes a single matrix either way round.
            let minds = |&operand: &Value| {
                op.tag() != Tag::MatMul
                    || graph.shape(operand).iter().filter(|size| !size.is(1)).count() > 2
            };
            return operands.into_iter().filter(minds).for_each(|operand| self.need_plain(operand));
        }
        let Some(Wish { order, weight }) = self.strongest(result).cloned() else { return };
        let (to, from) = (graph.shape(result), graph.shape(operands[0]));
        let weight = weight.min(cost_of_moving(to));
        match (op, flexible) {
            (Op::Transpose(op), _) => {
                self.add(op.input, order.iter().map(|&axis| op.order[axis]).collect(), weight)
            }
            (_, None) if is_reshape(op) => {
                let [before, after] = Regrouping::new(from, to).following(1, &order);
                if after == long_axes(to, &order) {
                    self.add(operands[0], completed(from, before), weight);
                }
            }
            (_, Some(Flexible { data, rank, needs_rows, drops }))
                if drops.is_empty() && (!needs_rows || order.last() == Some(&(rank - 1))) =>
            {
                // The wish is met only if all operands meet it, so they share its weight.
                let data =
                    operands[..data].iter().filter(|&&value| graph.constant(value).is_none());
                let total: f64 = data.clone().map(|&value| element_count(graph.shape(value))).sum();
                for &value in data {
                    let share = element_count(graph.shape(value)) / total;
                    self.add(value, trailing(&order, graph.rank(value)), weight * share);
                }
            }
            _ => (),
        }
    }
}
