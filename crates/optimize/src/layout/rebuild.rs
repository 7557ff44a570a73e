//! Copies a graph, with each op in the order that costs least.

use litesmith_ir::compose::inverse;
use litesmith_ir::{Builder, Graph, Node, Result, Type};

use super::axes::*;
use super::wishes::{Wishes, cost_of_moving};
use crate::prelude::*;

/// A change of order that moves no element.
const COST_OF_A_RESHAPE: f64 = 1.0;

pub(super) fn rebuild(graph: &Graph) -> Result<Graph> {
    let schedule = graph.schedule();
    let (wishes, forms) = (Wishes::new(graph, &schedule), vec![Vec::new(); graph.value_count()]);
    let mut copy = Rebuild { graph, wishes, forms, b: Builder::default() };
    for &input in graph.inputs() {
        let value = copy.b.input(graph.type_of(input).clone())?;
        copy.define(input, plain(graph.rank(input)), value, true)?;
    }
    for node in schedule {
        copy.b.origin = graph.origin_of(node).clone();
        copy.node(node).map_err(|error| error.at(graph.origin_of(node)))?;
    }
    let outputs = graph.outputs().iter().map(|&output| copy.plain(output));
    let outputs = outputs.collect::<Result<Values>>()?;
    Ok(copy.b.finish(&outputs))
}

/// One way in which the new graph holds a value of the old one.
#[derive(Clone)]
struct Form {
    order: Order,
    value: Value,
}

/// `old` values are those of `graph`.
struct Rebuild<'g> {
    graph: &'g Graph,
    wishes: Wishes<'g>,
    /// By old value.
    forms: Vec<Vec<Form>>,
    b: Builder,
}

fn cheapest<T>(candidates: impl IntoIterator<Item = T>, cost: impl Fn(&T) -> f64) -> T {
    let priced = candidates.into_iter().map(|candidate| (cost(&candidate), candidate));
    priced.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a candidate").1
}

impl Rebuild<'_> {
    fn cost(&self, old: Value, order: &[usize]) -> f64 {
        let (shape, forms) = (self.graph.shape(old), &self.forms[old.index()]);
        if self.graph.is_weight(old) || forms.iter().any(|form| form.order == order) {
            0.0
        } else if forms.iter().any(|form| alike(shape, &form.order, order)) {
            COST_OF_A_RESHAPE
        } else {
            cost_of_moving(shape)
        }
    }

    fn forms_of(&mut self, old: Value) -> Vec<Form> {
        if let (Some(constant), []) = (self.graph.constant(old), &self.forms[old.index()][..]) {
            let grid = self.graph.type_of(old).quantization.clone();
            let value = self.b.quantized_literal(constant.clone(), grid);
            self.forms[old.index()].push(Form { order: plain(self.graph.rank(old)), value });
        }
        self.forms[old.index()].clone()
    }

    /// The value in this order, which is transposed only once.
    fn get(&mut self, old: Value, order: &[usize]) -> Result<Value> {
        let (shape, forms) = (self.graph.shape(old), self.forms_of(old));
        let distance = |form: &Form| {
            f64::from(u8::from(form.order != order) + u8::from(!alike(shape, &form.order, order)))
        };
        let nearest = cheapest(forms, distance);
        if nearest.order == order {
            return Ok(nearest.value);
        }
        let place = inverse(&nearest.order);
        let moves: Order = order.iter().map(|&axis| place[axis]).collect();
        let value = self.b.transpose(nearest.value, &moves)?;
        self.forms[old.index()].push(Form { order: order.to_vec(), value });
        Ok(value)
    }

    fn plain(&mut self, old: Value) -> Result<Value> {
        self.get(old, &plain(self.graph.rank(old)))
    }

    /// An operand that broadcasts against tensors in `order`.
    fn get_beside(&mut self, old: Value, order: &[usize]) -> Result<Value> {
        let missing = order.len() - self.graph.rank(old);
        let own = self.get(old, &trailing(order, self.graph.rank(old)))?;
        let places = order.iter().skip_while(|&&axis| axis < missing).enumerate();
        let mut gaps = places.filter(|(_, axis)| **axis < missing);
        gaps.try_fold(own, |value, (place, _)| self.b.expand_dims(value, place))
    }

    /// Records a value, and moves it at once if that is cheaper than what it spares. With `early`
    /// an equal cost is enough.
    fn define(&mut self, old: Value, order: Order, value: Value, early: bool) -> Result<()> {
        self.forms[old.index()].push(Form { order, value });
        self.anticipate(old, early)
    }

    fn anticipate(&mut self, old: Value, early: bool) -> Result<()> {
        let Some(wish) = self.wishes.strongest(old).cloned() else { return Ok(()) };
        // Weights are sums of shares, so equal ones differ by rounding.
        let margin = if early { 0.999 } else { 1.001 };
        if wish.weight > margin * cost_of_moving(self.graph.shape(old)) {
            self.get(old, &wish.order)?;
        }
        Ok(())
    }

    /// Makes `op`, whose results are those of `node` in `order`.
    fn make(&mut self, node: Node, op: Op, order: &[usize], early: bool) -> Result<()> {
        let olds = self.graph.results(node);
        let reordered = |&old: &Value| {
            let ty = self.graph.type_of(old);
            ty.with_shape(order.iter().map(|&axis| ty.shape[axis].clone()))
        };
        let news = self.b.op_as(op, &olds.iter().map(reordered).collect::<Vec<Type>>())?;
        olds.iter()
            .zip(news)
            .try_for_each(|(&old, new)| self.define(old, order.to_vec(), new, early))
    }

    fn node(&mut self, node: Node) -> Result<()> {
        let (graph, op) = (self.graph, self.graph.op_of(node));
        let result = graph.results(node)[0];
        match op {
            Op::Transpose(op) => {
                let place = inverse(&op.order);
                for Form { order, value } in self.forms_of(op.input) {
                    let order = order.into_iter().map(|axis| place[axis]).collect();
                    self.forms[result.index()].push(Form { order, value });
                }
                self.anticipate(result, false)
            }
            Op::Shape(op) => {
                let Form { order, value } = self.forms_of(op.input).remove(0);
                let mut shape = self.b.op(Shape { input: value, ..*op })?;
                if !order.is_sorted() {
                    shape = pick(&mut self.b, shape, &inverse(&order))?;
                }
                self.define(result, vec![0], shape, false)
            }
            Op::MatMul(op) if !graph.type_of(op.rhs).is_quantized() => self.matmul(node, op),
            _ if is_reshape(op) => self.reshape(node),
            _ => match Flexible::of(graph, op, result) {
                Some(flexible) => self.flexible(node, &flexible),
                None => self.unchanged(node),
            },
        }
    }

    fn unchanged(&mut self, node: Node) -> Result<()> {
        let (op, olds) = (self.graph.op_of(node), self.graph.results(node));
        let operands = op.operands().into_iter().map(|old| self.plain(old));
        let mut op = op.with_leading_operands(&operands.collect::<Result<Values>>()?);
        for region in op.regions_mut() {
            *region = Region::new(rebuild(region)?);
        }
        let types: Vec<Type> = olds.iter().map(|&old| self.graph.type_of(old).clone()).collect();
        let mut pairs = olds.iter().zip(self.b.op_as(op, &types)?);
        pairs.try_for_each(|(&old, new)| self.define(old, plain(self.graph.rank(old)), new, false))
    }

    /// The orders worth trying for an op of this rank: those that its data are in, then the wish.
    fn candidates(&self, data: &[Value], result: Value, rank: usize) -> Vec<Order> {
        let held = data.iter().filter(|&&old| !self.graph.is_weight(old));
        let held = held.flat_map(|old| &self.forms[old.index()]).map(|form| &form.order);
        let mut orders = Vec::new();
        for order in held.chain(self.wishes.strongest(result).map(|wish| &wish.order)) {
            if order.len() == rank && !orders.contains(order) {
                orders.push(order.clone());
            }
        }
        orders.push(plain(rank));
        orders
    }

    fn flexible(&mut self, node: Node, how: &Flexible) -> Result<()> {
        let (graph, op) = (self.graph, self.graph.op_of(node));
        let (mut operands, result) = (op.operands(), graph.results(node)[0]);
        let mut candidates = self.candidates(&operands[..how.data], result, how.rank);
        if how.needs_rows {
            candidates.iter_mut().for_each(|order| order.sort_by_key(|&axis| axis + 1 == how.rank));
        }
        let order = cheapest(candidates, |order| {
            let data = operands[..how.data].iter();
            let moves = data.map(|&old| self.cost(old, &trailing(order, graph.rank(old))));
            moves.sum::<f64>() + self.wishes.regret(result, &without(order, &how.drops))
        });
        for (index, operand) in operands.iter_mut().enumerate() {
            *operand = match index < how.data {
                true => self.get_beside(*operand, &order)?,
                false => self.plain(*operand)?,
            };
        }
        let op = reordered(&mut self.b, op.with_leading_operands(&operands), &order)?;
        self.make(node, op, &without(&order, &how.drops), false)
    }

    fn reshape(&mut self, node: Node) -> Result<()> {
        let (graph, op) = (self.graph, self.graph.op_of(node));
        let (input, result) = (op.operands()[0], graph.results(node)[0]);
        let (from, to) = (graph.shape(input), graph.shape(result));
        let (runs, forms) = (Regrouping::new(from, to), self.forms_of(input));
        let wish = self.wishes.strongest(result).map(|wish| wish.order.clone());
        let held = forms.iter().map(|form| runs.following(0, &form.order));
        let candidates = held.chain(wish.iter().map(|order| runs.following(1, order)));
        let candidates = candidates.map(|[before, after]| {
            let held = forms.iter().find(|form| long_axes(from, &form.order) == before);
            let wished = wish.clone().filter(|order| long_axes(to, order) == after);
            let before = held.map_or_else(|| completed(from, before), |form| form.order.clone());
            (before, wished.unwrap_or_else(|| completed(to, after)))
        });
        let (before, after) = cheapest(candidates, |(before, after)| {
            self.cost(input, before) + self.wishes.regret(result, after)
        });

        let sizes: Vec<Dim> = after.iter().map(|&axis| to[axis].clone()).collect();
        let shape = match (self.b.reshape_operand(&sizes), op) {
            (Some(shape), _) => shape,
            (None, Op::Reshape(op)) => {
                let shape = self.plain(op.shape)?;
                if after.is_sorted() { shape } else { pick(&mut self.b, shape, &after)? }
            }
            (None, _) => return self.unit_axes(node),
        };
        let input = self.get(input, &before)?;
        // Right after a layer, a transpose of its channels goes into its weights.
        let producer = self.b.producer(input).map(|node| self.b.op_of(node));
        let early = producer.is_some_and(|op| op.weights().is_some());
        self.make(node, Reshape { input, shape }.into(), &after, early)
    }

    /// Adds or removes axes of size 1, among open ones that no constant shape can name.
    fn unit_axes(&mut self, node: Node) -> Result<()> {
        let op = self.graph.op_of(node);
        let Form { mut order, value: input } = self.forms_of(op.operands()[0]).remove(0);
        match *op {
            Op::ExpandDims(ExpandDims { axis, .. }) => {
                // Going before its successor keeps a plain order plain.
                let place = order.iter().position(|&own| own == axis).unwrap_or(order.len());
                order.iter_mut().for_each(|own| *own += usize::from(*own >= axis));
                order.insert(place, axis);
                self.make(node, ExpandDims { input, axis: place }.into(), &order, false)
            }
            Op::Squeeze(Squeeze { ref axes, .. }) => {
                let places = (0..order.len()).filter(|&place| axes.contains(&order[place]));
                let op = Squeeze { input, axes: places.collect() };
                self.make(node, op.into(), &without(&order, axes), false)
            }
            _ => unreachable!("a reshape has a shape operand"),
        }
    }

    /// The batch axes may come in any order. The right matrix may be stored either way round, and
    /// so may the result, as that is the product of the transposes.
    fn matmul(&mut self, node: Node, op: &MatMul) -> Result<()> {
        let (graph, result) = (self.graph, self.graph.results(node)[0]);
        let rank = graph.rank(result);
        let with_matrix = |batch: &[usize], swapped: bool| {
            let matrix = if swapped { [rank - 1, rank - 2] } else { [rank - 2, rank - 1] };
            [batch, &matrix].concat()
        };
        let mut plans = Vec::new();
        for mut batch in self.candidates(&[op.lhs, op.rhs], result, rank) {
            batch.retain(|&axis| axis < rank - 2);
            let sides = [(op.lhs, op.transpose_lhs), (op.rhs, op.transpose_rhs)];
            for (swapped, transpose_rhs) in [false, true]
                .into_iter()
                .flat_map(|swapped| [(swapped, op.transpose_rhs), (swapped, !op.transpose_rhs)])
            {
                let [left, right] = if swapped { [sides[1], sides[0]] } else { sides };
                let operands = [
                    (left.0, with_matrix(&batch, left.1 ^ swapped)),
                    (right.0, with_matrix(&batch, right.1 ^ swapped ^ transpose_rhs)),
                ];
                plans.push((operands, transpose_rhs, with_matrix(&batch, swapped)));
            }
        }
        let (operands, transpose_rhs, order) = cheapest(plans, |(operands, _, order)| {
            let cost =
                |(old, order): &(Value, Order)| self.cost(*old, &trailing(order, graph.rank(*old)));
            // Weights on the right make a fully connected layer.
            let misplaced = COST_OF_A_RESHAPE * f64::from(self.graph.is_weight(operands[0].0));
            operands.iter().map(cost).sum::<f64>() + self.wishes.regret(result, order) + misplaced
        });
        let [lhs, rhs] = operands.map(|(old, order)| self.get_beside(old, &order));
        let op = MatMul { lhs: lhs?, rhs: rhs?, transpose_lhs: false, transpose_rhs };
        self.make(node, op.into(), &order, false)
    }
}
