//! Seeded random graphs full of transposes and reshapes keep their results when they are optimized.

use fastrand::Rng;
use litesmith::ir::ops::*;
use litesmith::ir::{Builder, DType, Dim, Graph, Result, Tensor, Type, Value};
use litesmith::{Deviation, Target};

const OPEN_SIZE: i64 = 3;

fn floats(rng: &mut Rng, shape: &[usize]) -> Tensor {
    Tensor::new(shape, &Vec::from_iter((0..shape.iter().product()).map(|_| rng.f32() - 0.5)))
}

/// One more op on `x`, which may turn out not to fit.
fn grow(b: &mut Builder, rng: &mut Rng, x: Value, other: Value) -> Result<Value> {
    let rank = b.rank(x);
    let (axis, mut order) = (rng.usize(..rank), Vec::from_iter(0..rank));
    rng.shuffle(&mut order);
    let choice = rng.usize(..21);
    let mut weights = |b: &mut Builder, shape: &[usize]| b.literal(floats(rng, shape));
    match choice {
        0..4 => b.transpose(x, &order),
        4 => b.build(x.tanh() * other),
        5 => {
            let per_axis = weights(b, &[b.fixed_size(x, axis)?]);
            let per_axis = b.append_axes(per_axis, rank - axis - 1)?;
            b.build(x + per_axis)
        }
        6 => b.concat(vec![x, other], axis),
        7 => b.slice_axis(x, axis, [1, i64::MAX, 2]),
        8 => b.pad(x, &Vec::from_iter(order.iter().map(|&n| [n as i64 % 2, n as i64 / 3])), 0.5),
        9 => b.reduce(ReduceKind::Sum, x, &[axis], order[0] == 0),
        10 => b.normalize(NormalizeKind::Softmax, x, axis),
        11 if axis + 1 < rank => b.merge_with_next(x, axis),
        12 if b.fixed_size(x, axis)? % 2 == 0 => b.split_axis(x, axis, 2),
        13 => b.expand_dims(x, axis),
        14 => b.matmul(x, other),
        15 => {
            let matrix = weights(b, &[b.fixed_size(x, rank - 1)?, 4]);
            b.matmul(x, matrix)
        }
        16 if rank > 1 => {
            let matrix = weights(b, &[6, b.fixed_size(x, rank - 2)?]);
            b.matmul(matrix, x)
        }
        17 => {
            let turned = b.swap_last_axes(x)?;
            b.matmul(turned, x)
        }
        18 => b.op(Cumsum { input: x, axis, exclusive: false, reverse: true }),
        19 => b.index_axis(x, axis, -1),
        _ => {
            let indices = b.vector(&[0, 0]);
            b.gather(x, indices, axis)
        }
    }
}

fn random_graph(rng: &mut Rng) -> Graph {
    let mut b = Builder::default();
    let size = |axis| match rng.usize(..8) {
        0 => Dim::symbol(&format!("n{axis}"), None),
        choice => Dim::Fixed([1, 2, 3, 4][choice % 4]),
    };
    let mut values = vec![b.input(Type::new(DType::F32, (0..4).map(size))).unwrap()];
    for _ in 0..30 {
        let recent = &values[values.len().saturating_sub(3)..];
        let (x, other) = (recent[rng.usize(..recent.len())], values[rng.usize(..values.len())]);
        let is_usable = |ty: &Type| {
            let count = ty.element_count().with_symbols_at(OPEN_SIZE);
            (1..7).contains(&ty.rank()) && count.is_some_and(|count| (1..5000).contains(&count))
        };
        let grown = grow(&mut b, rng, x, other);
        values.extend(grown.ok().filter(|&value| is_usable(b.type_of(value))));
    }
    b.finish(&[values[values.len() - 1], values[values.len() / 2]])
}

fn transposes(graph: &Graph) -> usize {
    graph.schedule().into_iter().filter(|&node| graph.op_of(node).tag() == Tag::Transpose).count()
}

#[test]
fn results_stay_and_transposes_go() {
    let (target, mut counts) = (Target::cpu(), [0, 0]);
    let rules = litesmith::pass("optimize", &target).unwrap();
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let before = random_graph(rng);
        let sizes = before.shape(before.inputs()[0]).iter();
        let shape = Vec::from_iter(sizes.map(|size| size.fixed().unwrap_or(OPEN_SIZE) as usize));
        let input = floats(rng, &shape);
        // An open size may not fit what it is combined with.
        let Ok(expected) = litesmith_exec::run(&before, vec![input.clone()]) else { continue };
        let mut after = before.clone();
        let found = litesmith::apply_pass(&mut after, "optimize", &rules, &mut |_| ())
            .and_then(|()| litesmith_exec::run(&after, vec![input]))
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        for (expected, found) in expected.iter().zip(&found) {
            let mut error = Deviation::default();
            error.add(expected, found);
            assert!(error.sqnr_db() > 70.0, "seed {seed}: {error}");
        }
        counts = [counts[0] + transposes(&before), counts[1] + transposes(&after)];
    }
    assert!(counts[0] > 1000 && 3 * counts[1] < 2 * counts[0], "{counts:?}");
}
