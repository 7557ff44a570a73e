//! Products with weights, embeddings, and the layers that start a mask.

use super::activations::{activate, activated};
use super::prelude::*;

pub const LAYERS: Table = &[
    // A `.keras` file has LoRA's factors merged into the weights.
    ("Dense", "units activation use_bias lora_rank lora_alpha", dense),
    (
        "EinsumDense",
        "equation output_shape activation bias_axes lora_rank lora_alpha",
        einsum_dense,
    ),
    ("Embedding", "output_dim mask_zero lora_rank lora_alpha", embedding),
    ("Masking", "mask_value", masking),
    ("LayerScale", "init_values projection_dim", |c| {
        let (x, size) = (c.floats()?, c.size("projection_dim")?);
        let gamma = c.weight("gamma", &[size])?;
        c.give(x * gamma)
    }),
];

fn dense(c: &mut Call) -> Result<Argument> {
    let (x, units) = (c.floats()?, c.size("units")?);
    let (kernel, bias) = (c.any_weight("kernel")?, c.optional_weight("bias", &[units])?);
    ensure!(
        c.rank(kernel) == 2 && c.channels(kernel)? == units,
        "the kernel {} does not give {units} units",
        c.type_of(kernel)
    );
    let y = c.dense(x, kernel, bias)?;
    activated(c, y)
}

fn einsum_dense(c: &mut Call) -> Result<Argument> {
    let (x, kernel, equation) = (c.floats()?, c.any_weight("kernel")?, c.text_or("equation", "")?);
    let mut y = c.einsum(&equation, &[x, kernel])?;
    if c.stored("bias").is_some() {
        let bias = c.any_weight("bias")?;
        y = c.build(y + bias)?;
    }
    Ok(activate(c, y)?.into())
}

fn embedding(c: &mut Call) -> Result<Argument> {
    let (x, shape) = (c.input()?, [c.size("input_dim")?, c.size("output_dim")?]);
    let table = c.weight("embeddings", &shape)?;
    let indices = if c.dtype(x).is_index() { x } else { c.build(x.cast(DType::I32))? };
    let compared = if c.dtype(x).is_float() { x } else { indices };
    let mask = c.flag("mask_zero")?.then(|| c.build(compared.differs(0.0))).transpose()?;
    Ok(Argument::masked(c.gather(table, indices, 0)?, mask))
}

fn masking(c: &mut Call) -> Result<Argument> {
    let (x, marker) = (c.input()?, c.number_or("mask_value", 0.0)?);
    let (differs, last) = (c.build(x.cast(DType::F32).differs(marker))?, c.type_of(x).axis(-1)?);
    let mask = c.reduce(ReduceKind::Any, differs, &[last], false)?;
    // Steps that hold nothing but zeros need no clearing.
    let y = if marker == 0.0 {
        x
    } else {
        let kept = c.aligned(mask, x)?;
        c.build(kept.select(x, 0.0))?
    };
    Ok(Argument::masked(y, Some(mask)))
}
