//! A lazily transformed constant must equal the same steps done one at a time.

use fastrand::Rng;
use litesmith_kernels::Pool;
use litesmith_tensor::{Constant, DType, Quantization};

fn random_step(rng: &mut Rng, shape: &[usize]) -> Box<dyn Fn(&Constant) -> Constant> {
    let (axis, mut shape) = (rng.usize(..shape.len()), shape.to_vec());
    match rng.usize(0..5) {
        4 if shape.iter().product::<usize>().is_multiple_of(48) => {
            let across = [(); 9].map(|()| rng.f32() - 0.5);
            Box::new(move |constant| constant.mixed(16, &across))
        }
        0 => {
            let mut order: Vec<usize> = (0..shape.len()).collect();
            rng.shuffle(&mut order);
            Box::new(move |constant| constant.transposed(&order))
        }
        1 => {
            rng.shuffle(&mut shape);
            Box::new(move |constant| constant.reshaped(&shape))
        }
        2 => {
            // Powers of two multiply exactly in any order.
            let count = if rng.bool() { 1 } else { shape[axis] };
            let factors: Vec<f32> = (0..count).map(|_| 2f32.powi(rng.i32(-2..3))).collect();
            Box::new(move |constant| constant.scaled(axis, &factors))
        }
        _ => {
            let last = shape[axis] - 1;
            shape[axis] = last / 2 + 1;
            Box::new(move |constant| {
                constant.strided(&shape, |layout| layout.stepped(axis, last, -2))
            })
        }
    }
}

#[test]
fn recipes_equal_eager_evaluation() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let sizes: &[usize] = if seed % 20 == 0 { &[70, 90] } else { &[1, 2, 4, 6] };
        let shape = [(); 3].map(|()| *rng.choice(sizes).unwrap());
        let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect();
        let mut lazy = Constant::new(&shape, &values);
        let mut eager = lazy.to_tensor();
        for _ in 0..4 {
            let step = random_step(rng, lazy.shape());
            (lazy, eager) = (step(&lazy), step(&eager.into()).to_tensor());
        }
        if rng.bool() {
            let scales = (0..lazy.shape()[1]).map(|_| 0.01 + rng.f32() * 0.01).collect();
            let grid = Quantization::symmetric(scales, 1);
            lazy = lazy.quantized(DType::I8, grid.clone());
            eager = Constant::from(eager).quantized(DType::I8, grid).to_tensor();
        }
        let mut tiled = Vec::new();
        for tile in lazy.tiles() {
            lazy.with_bytes(tile, &mut Pool::default(), |bytes| tiled.extend_from_slice(bytes));
        }
        assert!(tiled == eager.bytes(), "seed {seed}");
        let (index, eager) = (rng.usize(..lazy.len()), Constant::from(eager));
        assert_eq!(lazy.element(index), eager.element(index), "seed {seed}");
        assert_eq!(lazy.digest(), eager.digest(), "seed {seed}");
    }
}

#[test]
fn a_splat_is_alike_in_every_tile() {
    let mut values = vec![3.0f32; 200_000];
    assert_eq!(Constant::new(&[values.len()], &values).splat(), Some(3.0));
    values[150_000] = 4.0;
    assert_eq!(Constant::new(&[values.len()], &values).splat(), None);
}
