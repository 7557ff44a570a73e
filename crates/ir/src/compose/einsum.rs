//! Einstein summation as transposes, reshapes and one matrix product for each pair of operands.

use crate::ops::*;
use crate::{Builder, Result, Value, ensure, error};

/// An axis's name: a letter, or a number for the axes that `...` stands for, counted from the end.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    Letter(char),
    Unnamed(usize),
}

#[derive(Clone)]
struct Operand {
    value: Value,
    labels: Vec<Label>,
}

fn labels(term: &str, unnamed: usize) -> Vec<Label> {
    let letters = |text: &str| text.chars().map(Label::Letter).collect::<Vec<_>>();
    match term.split_once("...") {
        Some((before, after)) => {
            [letters(before), (0..unnamed).rev().map(Label::Unnamed).collect(), letters(after)]
                .concat()
        }
        None => letters(term),
    }
}

/// The labels of `among` that pass `test`.
fn those(among: &[Label], test: impl Fn(&Label) -> bool) -> Vec<Label> {
    among.iter().copied().filter(test).collect()
}

impl Operand {
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }
}

impl Builder {
    /// `equation` names its result, as in `ij,jk->ik`.
    pub fn einsum(&mut self, equation: &str, values: &[Value]) -> Result<Value> {
        let equation = equation.replace(' ', "");
        let misfit = || error!("the equation `{equation}` does not fit its operands");
        let (terms, result) = equation.split_once("->").ok_or_else(misfit)?;
        let terms: Vec<&str> = terms.split(',').collect();
        let (mut operands, mut most_unnamed) = (Vec::new(), 0);
        for (term, &value) in terms.iter().zip(values) {
            let unnamed = self.rank(value).checked_sub(labels(term, 0).len()).ok_or_else(misfit)?;
            most_unnamed = most_unnamed.max(unnamed);
            let labels =
                Some(labels(term, unnamed)).filter(|labels| labels.len() == self.rank(value));
            operands.push(self.diagonals(Operand { value, labels: labels.ok_or_else(misfit)? })?);
        }
        ensure!(terms.len() == values.len(), "{}", misfit());
        let result = labels(result, most_unnamed);
        let mut product = operands.remove(0);
        while !operands.is_empty() {
            let next = operands.remove(0);
            let later = operands.iter().flat_map(|operand| operand.labels.iter().copied());
            let needed: Vec<Label> = result.iter().copied().chain(later).collect();
            product = self.contract(product, next, &needed)?;
        }
        let product = self.sum_unless(product, |label| result.contains(label))?;
        ensure!(product.labels.len() == result.len(), "{}", misfit());
        self.transpose(product.value, &product.axes(&result))
    }

    /// Takes the diagonal wherever a label appears twice.
    fn diagonals(&mut self, mut operand: Operand) -> Result<Operand> {
        let repeat = |labels: &[Label]| {
            (0..labels.len())
                .find_map(|b| Some((labels[..b].iter().position(|a| *a == labels[b])?, b)))
        };
        while let Some((first, second)) = repeat(&operand.labels) {
            let size = self.shape(operand.value)[first].fixed();
            let size = size.ok_or_else(|| error!("a diagonal needs a fixed size"))?;
            let adjacent = self.move_axis(operand.value, second, first + 1)?;
            operand.labels.remove(second);
            let runs: Vec<usize> =
                (0..operand.labels.len()).map(|a| 1 + usize::from(a == first)).collect();
            let flat = self.merge_axes(adjacent, &runs)?;
            operand.value = self.slice_axis(flat, first, [0, i64::MAX, size + 1])?;
        }
        Ok(operand)
    }

    fn sum_unless(&mut self, operand: Operand, needed: impl Fn(&Label) -> bool) -> Result<Operand> {
        let axes = operand.axes(&those(&operand.labels, |label| !needed(label)));
        let value = self.reduce(ReduceKind::Sum, operand.value, &axes, false)?;
        Ok(Operand { value, labels: those(&operand.labels, needed) })
    }

    /// The product of two operands, summed over the labels that are not `needed`.
    fn contract(&mut self, lhs: Operand, rhs: Operand, needed: &[Label]) -> Result<Operand> {
        let lhs =
            self.sum_unless(lhs, |label| needed.contains(label) || rhs.labels.contains(label))?;
        let rhs =
            self.sum_unless(rhs, |label| needed.contains(label) || lhs.labels.contains(label))?;
        let only = |a: &Operand, b: &Operand| those(&a.labels, |label| !b.labels.contains(label));
        // Weights go on the right. Otherwise the result's order decides, to spare a transpose.
        let place = |labels: Vec<Label>| needed.iter().position(|label| labels.contains(label));
        let swap = match (self.constant(lhs.value), self.constant(rhs.value)) {
            (None, None) => {
                place(only(&lhs, &rhs)).zip(place(only(&rhs, &lhs))).is_some_and(|(a, b)| a > b)
            }
            (left, _) => left.is_some(),
        };
        let (lhs, rhs) = if swap { (rhs, lhs) } else { (lhs, rhs) };
        let (rows, columns) = (only(&lhs, &rhs), only(&rhs, &lhs));
        let shared = those(&lhs.labels, |label| rhs.labels.contains(label));
        let batch = those(&shared, |label| needed.contains(label));
        let depth = those(&shared, |label| !needed.contains(label));

        // Without batch axes the rows need not be merged: the product broadcasts over them.
        let row_runs = if batch.is_empty() && !rows.is_empty() {
            vec![1; rows.len()]
        } else {
            vec![rows.len()]
        };
        let batch_runs = vec![1; batch.len()];
        let left = self.transpose(lhs.value, &lhs.axes(&[&batch[..], &rows, &depth].concat()))?;
        let left = self.merge_axes(left, &[&batch_runs[..], &row_runs, &[depth.len()]].concat())?;
        // The innermost axis stays where it is, which makes for a cheaper transpose.
        let transpose_rhs = rhs.labels.last().is_some_and(|label| depth.contains(label));
        let [first, second] = if transpose_rhs { [&columns, &depth] } else { [&depth, &columns] };
        let right = self.transpose(rhs.value, &rhs.axes(&[&batch[..], first, second].concat()))?;
        let right =
            self.merge_axes(right, &[&batch_runs[..], &[first.len(), second.len()]].concat())?;
        let mut value =
            self.matmul_as(MatMul { lhs: left, rhs: right, transpose_lhs: false, transpose_rhs })?;

        if row_runs.iter().any(|&run| run != 1) || columns.len() != 1 {
            let sizes = [
                (value, (0..batch.len()).collect()),
                (lhs.value, lhs.axes(&rows)),
                (rhs.value, rhs.axes(&columns)),
            ];
            let sizes =
                sizes.iter().flat_map(|(value, axes)| axes.iter().map(move |&axis| (*value, axis)));
            let sizes =
                sizes.map(|(value, axis)| self.size_of(value, axis)).collect::<Result<Vec<_>>>()?;
            value = self.reshape_to(value, &sizes)?;
        }
        Ok(Operand { value, labels: [batch, rows, columns].concat() })
    }
}
