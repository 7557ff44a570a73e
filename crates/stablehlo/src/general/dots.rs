//! `dot_general`.

use litesmith_ir::{Builder, DType, Result, Value, ensure};

use super::other_axes;

/// The axes of the left operand, and of the right one.
#[derive(Default)]
pub struct Contraction {
    pub batch: [Vec<usize>; 2],
    pub summed: [Vec<usize>; 2],
}

/// The result has the batch axes, then the other axes of each operand.
pub fn dot(b: &mut Builder, operands: [Value; 2], how: &Contraction, to: DType) -> Result<Value> {
    let pair_up = |[left, right]: &[Vec<usize>; 2]| left.len() == right.len();
    ensure!(pair_up(&how.batch) && pair_up(&how.summed), "its axes do not pair up");
    let mut letters = 'A'..;
    let shared = Vec::from_iter(letters.by_ref().take(how.batch[0].len() + how.summed[0].len()));
    let (mut terms, mut result) = (Vec::new(), String::from_iter(&shared[..how.batch[0].len()]));
    for (side, operand) in operands.into_iter().enumerate() {
        let paired = [&how.batch[side][..], &how.summed[side]].concat();
        other_axes(b, operand, &paired)?;
        let letter = |axis| match paired.iter().position(|&own| own == axis) {
            Some(place) => Some(shared[place]),
            None => letters.next().inspect(|&free| result.push(free)),
        };
        terms.push(String::from_iter((0..b.rank(operand)).filter_map(letter)));
    }
    // Flags multiply and add as `and` and `or` do.
    let counted = if to == DType::Bool { DType::I32 } else { to };
    let operands = [b.build(operands[0].cast(counted))?, b.build(operands[1].cast(counted))?];
    let product = b.einsum(&format!("{}->{result}", terms.join(",")), &operands)?;
    b.build(product.cast(to))
}
