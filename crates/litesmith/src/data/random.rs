//! Inputs for comparing models without data.

use fastrand::Rng;
use litesmith_ir::{DType, Dim, Function, Tensor, Type};

use super::from_edge;

/// Open sizes in the order in which they are tried: a model may need some length to run at all.
const OPEN_SIZES: [i64; 4] = [2, 1, 32, 224];

/// For each open size, real values for the function's inputs. Floats lie between -1 and 1, and
/// plain integers are 0 or 1, which serves as an index or a mask.
pub(crate) fn random_inputs(function: &Function, seed: u64) -> impl Iterator<Item = Vec<Tensor>> {
    let is_open = function.inputs().any(|(_, ty)| ty.extents().is_none());
    OPEN_SIZES.into_iter().take(if is_open { usize::MAX } else { 1 }).map(move |open| {
        let rng = &mut Rng::with_seed(seed);
        function.inputs().map(|(_, ty)| random(rng, ty, open)).collect()
    })
}

fn random(rng: &mut Rng, ty: &Type, open: i64) -> Tensor {
    let size = |(axis, size): (usize, &Dim)| {
        let open = if axis == 0 && ty.rank() > 1 { open.min(2) } else { open };
        size.fixed().unwrap_or(open.min(size.bound().unwrap_or(open))) as usize
    };
    let shape: Vec<usize> = ty.shape.iter().enumerate().map(size).collect();
    let value = |_| match ty.dtype {
        DType::C64 => rng.f64(),
        dtype if dtype.is_float() => 2.0 * rng.f64() - 1.0,
        // Bytes are pixels.
        dtype if ty.is_quantized() || dtype == DType::U8 => {
            let (low, high) = dtype.integer_range();
            rng.i64(low..=high) as f64
        }
        _ => f64::from(rng.bool()),
    };
    let values: Vec<f64> = (0..shape.iter().product()).map(value).collect();
    from_edge(Tensor::from_f64s(ty.dtype, &shape, &values), ty)
}
