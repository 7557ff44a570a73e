//! Complex numbers, as pairs of real tensors.

use super::prelude::*;
use super::{Translation, layout};

pub const OPS: Table = &[
    ("complex", |n| n.operands().and_then(|[real, imaginary]| give(Complex { real, imaginary }))),
    ("real", |n| one(n.complex(0)?.real)),
    ("imag", |n| one(n.complex(0)?.imaginary)),
    ("chlo.conj", super::calls::pass_on),
    ("fft", fourier),
];

/// These take complex operands as they are.
const WHOLE: &str = "real imag fft call composite custom_call optimization_barrier tuple get_tuple_element \
    if case while reduce scatter get_dimension_size bitcast_convert";

fn give(z: Complex) -> Result<Items> {
    Ok(smallvec![Item::Complex(z)])
}

fn give_formulas(n: &mut Node, real: Formula, imaginary: Formula) -> Result<Items> {
    give(Complex { real: n.build(real)?, imaginary: n.build(imaginary)? })
}

/// Converts an op that has a complex operand. `translation` is its own for real ones.
pub fn convert(n: &mut Node, translation: Translation) -> Result<Items> {
    let name = n.op.name.as_str();
    match name {
        _ if WHOLE.split(' ').any(|whole| whole == name) => return translation(n),
        _ if layout::only_moves(name) || matches!(name, "add" | "subtract" | "negate") => {
            return give(Complex {
                real: on_parts(n, translation, [0, 0])?,
                imaginary: on_parts(n, translation, [1, 1])?,
            });
        }
        "multiply" | "dot" | "dot_general" | "convolution" => {
            n.inputs = vec![Item::Complex(n.complex(0)?), Item::Complex(n.complex(1)?)];
            let [a, b, c, d] =
                [[0, 0], [1, 1], [0, 1], [1, 0]].map(|parts| on_parts(n, translation, parts));
            return give_formulas(n, a? - b?, c? + d?);
        }
        _ => (),
    }
    let z = n.complex(0)?;
    let Complex { real, imaginary } = z;
    match name {
        "abs" => one(n.magnitude(z)?),
        "chlo.conj" => give_formulas(n, real.into(), -imaginary),
        "chlo.square" => give(n.multiply_complex(z, z)?),
        "convert" if n.result_element()?.computed()? == DType::C64 => give(z),
        "convert" => one(on_parts(n, translation, [0, 0])?),
        "exponential" => {
            give_formulas(n, real.exp() * imaginary.cos(), real.exp() * imaginary.sin())
        }
        "log" => {
            n.magnitude(z).and_then(|size| give_formulas(n, size.log(), imaginary.atan2(real)))
        }
        "divide" => {
            // Scaling the divisor first keeps its square in range.
            let by = n.complex(1)?;
            let size = n.build(by.real.abs().at_least(by.imaginary.abs()))?;
            let (c, d) = (n.build(by.real / size)?, n.build(by.imaginary / size)?);
            let norm = n.build(c * by.real + d * by.imaginary)?;
            give_formulas(n, (real * c + imaginary * d) / norm, (imaginary * c - real * d) / norm)
        }
        "compare" if matches!(n.text("comparison_direction")?, "EQ" | "NE") => {
            let (first, second) =
                (on_parts(n, translation, [0, 0])?, on_parts(n, translation, [1, 1])?);
            n.give_formula(if n.text("comparison_direction")? == "EQ" {
                first.and(second)
            } else {
                first.or(second)
            })
        }
        _ => bail!("it is not supported on complex numbers"),
    }
}

/// The real op, on one part of the first operand and one of the others: 0 is the real part.
fn on_parts(n: &mut Node, translation: Translation, parts: [usize; 2]) -> Result<Value> {
    let whole = n.inputs.clone();
    for (index, item) in n.inputs.iter_mut().enumerate() {
        if let Item::Complex(z) = *item {
            *item = Item::Tensor([z.real, z.imaginary][parts[index.min(1)]]);
        }
    }
    let results = translation(n);
    n.inputs = whole;
    results?.first().ok_or_else(|| error!("it has no result"))?.tensor(n)
}

fn fourier(n: &mut Node) -> Result<Items> {
    let (kind, lengths) = (n.text("fft_type")?, n.counts("fft_length")?);
    ensure!(!lengths.is_empty() && !lengths.contains(&0), "a length is zero");
    if kind == "RFFT" {
        return n.operand(0).and_then(|x| give(n.real_fourier(x, &lengths)?));
    }
    let z = n.complex(0)?;
    if kind == "IRFFT" {
        return one(n.inverse_real_fourier(z, &lengths)?);
    }
    let axes = n.type_of(z.real).axis(-(lengths.len() as i64))?..n.rank(z.real);
    give(axes.into_iter().try_fold(z, |z, axis| n.fourier(z, axis, kind == "IFFT"))?)
}
