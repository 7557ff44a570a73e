//! Gradients against the change that a small step really makes.

use fastrand::Rng;
use litesmith_ir::{Machine, Tensor, Type, text};
use litesmith_kernels::Cpu;

use super::Probe;
use crate::Statistics;

const IMAGE: &str = "f32[2,7,6,4]";
/// The type of `%x`, and the ops that make `%y` of it.
const CASES: &[(&str, &str)] = &[
    (IMAGE, "%y = conv %x, f32[5,3,2,4]{...}, f32[5]{...} {padding = same, activation = relu}"),
    (IMAGE, "%y = conv %x, f32[5,3,3,4]{...}, f32[5]{...} {stride = [2,3]}"),
    (IMAGE, "%y = conv %x, f32[6,2,3,2]{...}, f32[6]{...} {stride = [3,2], padding = same}"),
    (IMAGE, "%y = conv %x, f32[2,3,2,4]{...}, f32[2]{...} {dilation = [2,3]}"),
    (IMAGE, "%y = depthwise %x, f32[1,3,3,4]{...}, f32[4]{...} {stride = [2,2], padding = same}"),
    (
        IMAGE,
        "%y = depthwise %x, f32[1,1,2,8]{...}, f32[8]{...} {stride = [4,3], activation = relu6}",
    ),
    (
        IMAGE,
        "%y = transpose_conv %x, f32[3,3,3,4]{...}, f32[3]{...}, [2,14,12,3] {stride = [2,2], padding = same}",
    ),
    (IMAGE, "%a = fully_connected %x, f32[3,4]{...}, f32[3]{...}; %y = gelu %a"),
    (IMAGE, "%a = mean %x {axes = [1,2], keep_dims = true}; %b = logistic %a; %y = mul %x, %b"),
    (IMAGE, "%a = reduce_max %x {axes = [3]}; %b = sum %x {axes = [3]}; %y = sub %a, %b"),
    (
        IMAGE,
        "%a = slice %x, [0,1,0,1], [2,5,6,3], [1,1,1,1]; %y = transpose %a {order = [1,3,0,2]}",
    ),
    (
        IMAGE,
        "%a = tanh %x; %b = concat %x, %a {axis = 1}; %y = pad %b, i32[4,2]{0,0,1,2,0,3,0,0}, 1.0",
    ),
    ("f32[1,6,4,3]", "%y = average_pool %x {size = [2,2], stride = [2,2]}"),
    ("f32[1,6,4,3]", "%y = max_pool %x {size = [2,2], stride = [2,2]}"),
    (
        "f32[2,5,3]",
        "%a = matmul %x, %x {transpose_rhs = true}; %b = softmax %a; %y = matmul %b, %x",
    ),
    ("f32[2,5,3]", "%a = matmul %x, %x {transpose_lhs = true}; %y = log_softmax %a"),
    (
        "f32[3,8]",
        "%a = layer_norm %x {epsilon = 0.1}; %b = rms_norm %x {epsilon = 0.1}; %y = add %a, %b",
    ),
];

fn random(rng: &mut Rng, ty: &Type) -> Tensor {
    let shape = ty.extents().unwrap();
    Tensor::new(&shape, &Vec::from_iter((0..shape.iter().product()).map(|_| rng.f32() * 2.0 - 1.0)))
}

#[test]
fn gradients_predict_small_steps() {
    const STEP: f32 = 2e-3;
    for (input, ops) in CASES {
        let rng = &mut Rng::with_seed(3);
        let source = format!(
            "litesmith-ir 1\nfunc @f(%x: {input}) {{\n{}\nreturn %y\n}}",
            ops.replace(';', "\n")
        );
        let module =
            text::parse_filling(&source, ops, &mut |ty| Some(random(rng, ty).into())).unwrap();
        let graph = &module.functions[0].graph;
        let (x, machine) = (graph.inputs()[0], &mut Machine::new(Cpu::serial()));
        let (sample, mut statistics) = (random(rng, graph.type_of(x)), Statistics::default());
        let program = litesmith_exec::Program::new(graph).unwrap();
        let y = program.run(vec![sample.clone()], machine, &mut statistics).unwrap()[0].to_f64s();

        let (probe, mut gradient) = (
            Probe::new(graph, &statistics, std::slice::from_ref(&sample), [&[x], &[]]).unwrap(),
            Vec::new(),
        );
        probe
            .run(vec![sample.clone()], 7, machine, |_, found, _| gradient = found.to_f64s())
            .unwrap();
        let (mut signs, length) = (Rng::with_seed(7), y.iter().map(|y| y * y).sum::<f64>().sqrt());
        let weights =
            Vec::from_iter(y.iter().map(|_| if signs.bool() { 1.0 } else { -1.0 } / length));
        let mut total = |at: usize, step: f32| {
            let mut moved = Tensor::new(sample.shape(), sample.values::<f32>());
            moved.values_mut::<f32>()[at] += step;
            let y = program.run(vec![moved], machine, &mut ()).unwrap()[0].to_f64s();
            y.iter().zip(&weights).map(|(y, weight)| y * weight).sum::<f64>()
        };
        let (mut error, mut size) = (0.0, 0.0);
        for (at, found) in gradient.iter().enumerate() {
            let slope = (total(at, STEP) - total(at, -STEP)) / f64::from(2.0 * STEP);
            (error, size) = (error + (slope - found).powi(2), size + slope * slope);
        }
        assert!(error < 1e-2 * size, "{ops}: {error} of {size}");
    }
}
