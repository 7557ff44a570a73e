//! Complex numbers, which flow through the graph as two real tensors, and Fourier transforms.

use super::Translation;
use super::prelude::*;

pub const OPS: Table = &[
    ("Complex", from_parts),
    ("Real", |n| one(at(n, 0)?.real)),
    ("Imag", |n| one(at(n, 0)?.imaginary)),
    ("ComplexAbs", |n| at(n, 0).and_then(|z| one(n.magnitude(z)?))),
    ("Angle", |n| at(n, 0).and_then(|z| n.give_formula(z.imaginary.atan2(z.real)))),
    ("Conj", |n| at(n, 0).and_then(|z| complex(conjugate(n, z)?))),
    ("RFFT RFFT2D RFFT3D", real_fourier),
    ("IRFFT IRFFT2D IRFFT3D", inverse_real_fourier),
    ("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", fourier),
];

/// Ops that do the same to both parts, independently.
const LINEAR: &str = "Add AddV2 AddN Sub Neg Sum Mean Cumsum Reshape ExpandDims Squeeze Transpose ConcatV2 \
    Pack Unpack Split SplitV Slice StridedSlice Pad PadV2 MirrorPad Tile BroadcastTo Fill ZerosLike ReverseV2 \
    Roll Gather GatherV2 GatherNd Select SelectV2 EnsureShape";

/// Translates an op that has a complex input, if it differs from the op on real numbers.
pub fn convert(n: &mut Node, plain: Translation) -> Result<Items> {
    let on_part = |n: &mut Node, part: fn(Complex) -> Value| {
        let parts = n.inputs.iter().map(|item| {
            if let Item::Complex(z) = item { Item::Tensor(part(*z)) } else { item.clone() }
        });
        let parts = parts.collect();
        let whole = std::mem::replace(&mut n.inputs, parts);
        let results = plain(n);
        n.inputs = whole;
        results
    };
    let z = match n.op_name() {
        op if LINEAR.split_whitespace().any(|linear| linear == op) => {
            let (reals, imaginaries) = (on_part(n, |z| z.real)?, on_part(n, |z| z.imaginary)?);
            let join = |(real, imaginary)| {
                Ok(Item::Complex(Complex {
                    real: n.importer.tensor(real)?,
                    imaginary: n.importer.tensor(imaginary)?,
                }))
            };
            return reals.iter().zip(&imaginaries).map(join).collect();
        }
        "Shape" | "ShapeN" | "Size" | "Rank" => return on_part(n, |z| z.real),
        "Cast" if n.dtype_or("DstT", DType::F32)? != DType::C64 => return on_part(n, |z| z.real),
        "Cast" => at(n, 0)?,
        "Mul" | "Square" => {
            let (a, b) = (at(n, 0)?, at(n, n.inputs.len() - 1)?);
            n.multiply_complex(a, b)?
        }
        "RealDiv" | "Div" => {
            let (a, b) = (at(n, 0)?, at(n, 1)?);
            let (energy, b) = (n.build(b.real.square() + b.imaginary.square())?, conjugate(n, b)?);
            let product = n.multiply_complex(a, b)?;
            Complex {
                real: n.build(product.real / energy)?,
                imaginary: n.build(product.imaginary / energy)?,
            }
        }
        "Exp" => {
            let Complex { real, imaginary } = at(n, 0)?;
            Complex {
                real: n.build(real.exp() * imaginary.cos())?,
                imaginary: n.build(real.exp() * imaginary.sin())?,
            }
        }
        _ => return plain(n),
    };
    complex(z)
}

fn at(n: &mut Node, index: usize) -> Result<Complex> {
    match n.item(index)? {
        Item::Complex(z) => Ok(z),
        _ => n.operand(index).and_then(|whole| n.split_complex(whole)),
    }
}

fn conjugate(n: &mut Node, z: Complex) -> Result<Complex> {
    Ok(Complex { imaginary: n.build(-z.imaginary)?, ..z })
}

/// The parts broadcast against each other.
fn from_parts(n: &mut Node) -> Result<Items> {
    let [real, imaginary] = n.operands()?;
    ensure!(n.dtype(real) == DType::F32, "complex128 tensors are not supported");
    let sum = n.build(real + imaginary)?;
    complex(Complex {
        real: n.broadcast_like(real, sum)?,
        imaginary: n.broadcast_like(imaginary, sum)?,
    })
}

fn lengths(n: &mut Node) -> Result<Vec<usize>> {
    Ok(n.numbers_at(1, "the length")?
        .into_iter()
        .map(|length| length.clamp(0, i32::MAX.into()) as usize)
        .collect())
}

fn real_fourier(n: &mut Node) -> Result<Items> {
    let (x, lengths) = (n.operand(0)?, lengths(n)?);
    complex(n.real_fourier(x, &lengths)?)
}

fn inverse_real_fourier(n: &mut Node) -> Result<Items> {
    let (z, lengths) = (at(n, 0)?, lengths(n)?);
    one(n.inverse_real_fourier(z, &lengths)?)
}

fn fourier(n: &mut Node) -> Result<Items> {
    let (z, op) = (at(n, 0)?, n.op_name());
    let axes = if op.ends_with("3D") { 3 } else { 1 + i64::from(op.ends_with("2D")) };
    let axes = n.type_of(z.real).axis(-axes)?..n.rank(z.real);
    complex(axes.into_iter().try_fold(z, |z, axis| n.fourier(z, axis, op.starts_with('I')))?)
}
