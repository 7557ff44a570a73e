//! Between the types that a program states and those that we compute in.

use litesmith_ir::ops::{Bitcast, Dequantize, Grid, Quantize};
use litesmith_ir::{Builder, DType, Dim, Result, Type as IrType, Value, ensure, error};

use super::items::Item;
use crate::mlir::{Element, Type};

/// A tensor of `element`'s stored type, as it is computed with.
pub fn entering(b: &mut Builder, input: Value, element: &Element) -> Result<Item> {
    let value = match b.dtype(input) {
        _ if b.type_of(input).is_quantized() => b.op(Dequantize { input })?,
        DType::U64 => b.op(Bitcast { input, to: DType::I64 })?,
        DType::F16 => b.build(input.cast(element.computed()?))?,
        _ => input,
    };
    Item::new(b, value)
}

/// Undoes [`entering`].
pub fn leaving(b: &mut Builder, item: &Item, element: &Element) -> Result<Value> {
    let input = if let Item::Complex(z) = *item { b.join_complex(z)? } else { item.tensor(b)? };
    match element {
        Element::Plain(DType::U64) => b.op(Bitcast { input, to: DType::U64 }),
        Element::Plain(DType::F16) => b.build(input.cast(DType::F16)),
        Element::Quantized { storage, grid, range } => {
            let whole = <[i64; 2]>::from(grid.stored_range(*storage));
            let end =
                |end: i64| (end - i64::from(grid.zero_points[0])) as f64 * f64::from(grid.scale());
            let input = match *range == whole {
                true => input,
                false if grid.is_per_tensor() && !grid.scales.is_empty() => {
                    b.build(input.at_least(end(range[0])).at_most(end(range[1])))?
                }
                false => {
                    return Err(error!(
                        "a narrow range on several channels is only supported for constants"
                    ));
                }
            };
            b.op(Quantize { input, to: Grid { dtype: *storage, quantization: grid.clone() } })
        }
        _ => Ok(input),
    }
}

/// Refuses the element types that a model's inputs and outputs cannot have.
pub fn stored(element: &Element) -> Result<DType> {
    ensure!(
        !matches!(element, Element::BFloat16 | Element::Narrow(..)),
        "it is {element}, which callers cannot pass"
    );
    element.stored()
}

/// An op's result, rounded as its type says and checked against it.
pub fn settle(b: &mut Builder, item: Item, ty: &Type) -> Result<Item> {
    let Type::Tensor(element, shape) = ty else { return Ok(item) };
    let (value, dtype) = match item {
        Item::Tensor(value) => (value, element.computed()?),
        Item::Complex(z) if *element == Element::Plain(DType::C64) => (z.real, DType::F32),
        Item::Spread(spread)
            if b.dtype(spread.small) == element.computed()? && !is_rounded(element) =>
        {
            return Ok(item);
        }
        _ => return item.tensor(b).and_then(|value| settle(b, Item::Tensor(value), ty)),
    };
    let open = |size: &Dim| size.fixed().map_or(Dim::Unknown, Dim::Fixed);
    let stated = shape
        .as_ref()
        .map_or(vec![Dim::Unknown; b.rank(value)], |shape| shape.iter().map(open).collect());
    b.refine(value, &IrType::new(dtype, stated))?;
    if !is_rounded(element) || is_on_grid(b, value, element) {
        return Ok(item);
    }
    let rounded = leaving(b, &item, element)?;
    entering(b, rounded, element)
}

/// An accumulator of 32 bits holds its sums exactly.
fn is_rounded(element: &Element) -> bool {
    matches!(element, Element::Quantized { storage, .. } if storage.width() < 4)
}

fn is_on_grid(b: &Builder, value: Value, element: &Element) -> bool {
    let source = b.producer(value).map(|node| b.op_of(node));
    match (source, element) {
        (Some(litesmith_ir::Op::Dequantize(op)), Element::Quantized { storage, grid, .. }) => {
            b.dtype(op.input) == *storage && b.type_of(op.input).quantization.as_ref() == Some(grid)
        }
        _ => false,
    }
}
