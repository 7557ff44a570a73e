//! Narrow integers that are packed into words, least significant first.

use super::prelude::*;

pub const OPS: Table = &[
    ("Pack", |n| repack(n, true)),
    ("Unpack", |n| repack(n, false)),
    ("DequantizePacked", decode_blocks),
];

fn powers(b: &mut Builder, dtype: DType, radix: i64, count: usize) -> Value {
    b.literal(Tensor::from_i64s(
        dtype,
        &[count],
        &Vec::from_iter((0..count as u32).map(|place| radix.pow(place))),
    ))
}

/// Each `count` digits along the last axis as one number. There are `numbers` of those.
fn from_digits(
    b: &mut Builder,
    x: Value,
    radix: i64,
    count: usize,
    numbers: usize,
) -> Result<Value> {
    let last = b.rank(x) - 1;
    let (whole, powers) =
        (b.fit_length(x, last, numbers * count)?, powers(b, b.dtype(x), radix, count));
    let groups = b.split_axis(whole, last, count)?;
    let terms = b.build(groups * powers)?;
    b.reduce(ReduceKind::Sum, terms, &[last + 1], false)
}

/// Each number as `count` digits along the last axis.
fn to_digits(b: &mut Builder, x: Value, radix: i64, count: usize) -> Result<Value> {
    let (column, powers) = (b.append_axes(x, 1)?, powers(b, b.dtype(x), radix, count));
    let digits = b.build(column.floor_div(powers).floor_mod(radix as f64))?;
    b.merge_with_next(digits, b.rank(x) - 1)
}

/// Codes are the digits of groups, and the groups' bits are the digits of words.
fn repack(n: &mut Node, packs: bool) -> Result<Items> {
    let input = n.ranked(0, 1..)?;
    let (radix, group) = match n.int("bits") {
        Some(bits @ 1..=8) => (1 << bits, 1),
        Some(bits) => bail!("`bits` cannot be {bits}"),
        None => (n.count("radix", None)? as i64, n.count("group_size", None)?),
    };
    let values = radix.checked_pow(group as u32).filter(|_| radix > 1);
    let width =
        (values.ok_or_else(|| error!("a group does not fit 63 bits"))? - 1).ilog2() as usize + 1;
    let word = if packs {
        n.element("output_type").unwrap_or(Element::UINT8).at_edge()?
    } else {
        n.dtype(input)
    };
    ensure!(matches!(word, DType::U8 | DType::U32), "words cannot be {word}");
    let (axis, last, word_bits) = (n.axis(input, -1)?, n.rank(input) - 1, 8 * word.width());
    let (rows, wide) = (
        n.move_axis(input, axis, last)?,
        if width.max(word_bits) < 31 { DType::I32 } else { DType::I64 },
    );
    let rows = n.build(rows.cast(wide))?;
    let result = if packs {
        let groups = n.fixed_size(rows, last)?.div_ceil(group);
        let numbers = from_digits(n, rows, radix, group, groups)?;
        let bits = to_digits(n, numbers, 2, width)?;
        from_digits(n, bits, 2, word_bits, (groups * width).div_ceil(word_bits))?.cast(word)
    } else {
        let (codes, bits) = (n.number_at(1, "the count")?, to_digits(n, rows, 2, word_bits)?);
        let codes =
            u32::try_from(codes).map_err(|_| error!("the count cannot be {codes}"))? as usize;
        let numbers = from_digits(n, bits, 2, width, codes.div_ceil(group))?;
        let digits = to_digits(n, numbers, radix, group)?;
        n.fit_length(digits, last, codes)?.cast(DType::U8)
    };
    let result = n.build(result)?;
    one(n.move_axis(result, last, axis)?)
}

/// A matrix with the bytes of one block in each row.
#[derive(Clone, Copy)]
struct Rows(Value);

impl Rows {
    fn bytes(self, b: &mut Builder, start: i64, len: i64) -> Result<Value> {
        let bytes = b.slice_axis(self.0, 1, [start, start + len, 1])?;
        b.build(bytes.cast(DType::I32))
    }

    fn half(self, b: &mut Builder, start: i64) -> Result<Formula> {
        let input = b.slice_axis(self.0, 1, [start, start + 2, 1])?;
        let half = b.op(Bitcast { input, to: DType::F16 })?;
        Ok(b.append_axes(half, 1)?.cast(DType::F32))
    }

    /// The low halves of sixteen bytes, then their high halves.
    fn nibbles(self, b: &mut Builder, start: i64) -> Result<Value> {
        let bytes = self.bytes(b, start, 16)?;
        let halves = vec![b.build(bytes.floor_mod(16.0))?, b.build(bytes.floor_div(16.0))?];
        b.concat(halves, 1)
    }

    /// Codes of five bits: four bytes of the highest bits, then the nibbles.
    fn quintets(self, b: &mut Builder, start: i64) -> Result<Formula> {
        let high = self.bytes(b, start, 4)?;
        Ok((to_digits(b, high, 2, 8)? * 16.0 + self.nibbles(b, start + 4)?).cast(DType::F32))
    }
}

/// The GGUF formats that have blocks of 32 elements and no codebook.
fn decode_blocks(n: &mut Node) -> Result<Items> {
    let (x, shape) = (n.ranked(0, 1..=1)?, n.ints("shape").ok_or_else(|| missing("shape"))?);
    let dtype = n.element("output_dtype").unwrap_or(Element::FLOAT).computed()?;
    if n.shape(x)[0].is(0) {
        let empty = n.zeros(dtype, &[0]);
        return one(n.reshape(empty, shape)?);
    }
    let format = n
        .choice("format", "gguf:q4_0 gguf:q4_1 gguf:q5_0 gguf:q5_1 gguf:q8_0 gguf:q8_1 gguf:mxfp4");
    let format =
        &format.map_err(|error| error.help("dequantize these weights before exporting"))?[5..];
    // A block starts with its scale. The formats that end in 1 have a second number after that.
    let (start, has_offset) = if format.ends_with('1') { (4, true) } else { (2, false) };
    let len = match &format[..2] {
        "q4" => start + 16,
        "q5" => start + 20,
        "q8" => start + 32,
        _ => 17,
    };
    let (rows, b) = (Rows(n.reshape(x, &[-1, len])?), n.as_mut());
    let values = match &format[..2] {
        "q8" => {
            ((rows.bytes(b, start, 32)? + 128.0).floor_mod(256.0) - 128.0).cast(DType::F32)
                * rows.half(b, 0)?
        }
        "mx" => {
            let magnitudes = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0f32];
            let levels = b.literal(Constant::new(
                &[16],
                &[magnitudes, magnitudes.map(|level| -level)].concat(),
            ));
            // Half of each power of two, since the largest is no float.
            let scales = b.literal(Constant::new(
                &[256],
                &Vec::from_iter((0..256).map(|code| 2f64.powi(code - 128) as f32)),
            ));
            let (codes, exponents) = (rows.nibbles(b, 1)?, rows.bytes(b, 0, 1)?);
            b.gather(levels, codes, 0)? * 2.0 * b.gather(scales, exponents, 0)?
        }
        bits => {
            let (codes, middle) = if bits == "q4" {
                (rows.nibbles(b, start)?.cast(DType::F32), 8.0)
            } else {
                (rows.quintets(b, start)?, 16.0)
            };
            if has_offset {
                codes * rows.half(b, 0)? + rows.half(b, 2)?
            } else {
                (codes - middle) * rows.half(b, 0)?
            }
        }
    };
    let values = n.build(values.cast(dtype))?;
    one(n.reshape(values, shape)?)
}
