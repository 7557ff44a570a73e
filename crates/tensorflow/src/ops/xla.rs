//! The ops that stand for XLA's own, which JAX and `tf2xla` put into graphs.

use litesmith_ir::Builder;
use litesmith_stablehlo::general::{self, Body, Contraction, Indexing, Window};
use litesmith_stablehlo::{Call, MAIN};
use prost::Message;

use super::prelude::*;
use crate::proto::{ConvolutionAxes, DotAxes, IndexingAxes, damaged};

pub const OPS: Table = &[
    ("XlaCallModule", call_module),
    ("XlaDot XlaDotV2", dot),
    ("XlaConv XlaConvV2", convolve),
    ("XlaBroadcastHelper", broadcast),
    ("XlaPad", |n| {
        let ([input, fill], edges, interior) =
            (n.operands()?, [n.sizes_at(2)?, n.sizes_at(3)?], counts_at(n, 4)?);
        one(general::pad_by(n, input, fill, edges, &interior)?)
    }),
    ("XlaDynamicSlice", |n| {
        let (input, starts, sizes) = (n.operand(0)?, scalars_at(n, 1)?, scalars_at(n, 2)?);
        one(general::slice_at(n, input, &starts, &sizes)?)
    }),
    ("XlaGather", |n| {
        let ([operand, indices], sizes, how) = (n.operands()?, scalars_at(n, 2)?, indexing(n)?);
        one(general::gather(n, operand, indices, &sizes, &how)?)
    }),
    ("XlaScatter", |n| {
        let [input, indices, updates] = n.operands()?;
        let (how, body) = (indexing(n)?, body(n, 0, &[input, input])?);
        many(general::scatter(n, &[input], indices, &[updates], &how, &body)?)
    }),
    ("XlaReduce XlaVariadicReduce XlaVariadicReduceV2", |n| {
        let (operands, axes) = (n.all_operands()?, counts(&n.ints("dimensions_to_reduce")?)?);
        let (inputs, starts) = operands.split_at(operands.len() / 2);
        let body = body(n, 0, &starts.repeat(2))?;
        many(general::reduce(n, inputs, starts, &axes, &body)?)
    }),
    ("XlaReduceWindow", |n| {
        let [input, start] = n.operands()?;
        let window = Window {
            size: counts_at(n, 2)?,
            stride: counts_at(n, 3)?,
            spread: counts_at(n, 4)?,
            dilation: counts_at(n, 5)?,
            edges: edges_at(n, 6)?,
        };
        let body = body(n, 0, &[start, start])?;
        many(general::reduce_window(n, &[input], &[start], &window, &body)?)
    }),
    ("XlaSelectAndScatter", |n| {
        let [input, _, _, _, source, start] = n.operands()?;
        let ones = vec![1; n.rank(input)];
        let window = Window {
            size: counts_at(n, 1)?,
            stride: counts_at(n, 2)?,
            spread: ones.clone(),
            dilation: ones,
            edges: edges_at(n, 3)?,
        };
        let (select, scatter) = (body(n, 0, &[input, input])?, body(n, 1, &[start, start])?);
        one(general::select_and_scatter(n, [input, source, start], &window, [&select, &scatter])?)
    }),
    ("XlaSort XlaKeyValueSort", |n| {
        let (keys, inputs) = (n.operand(0)?, n.all_operands()?);
        let (axis, dtypes) = (
            n.type_of(keys).axis(-1)?,
            Vec::from_iter(inputs.iter().flat_map(|&input| [n.dtype(input); 2])),
        );
        let before = Body::new(n.importer, &dtypes, &[], |importer, pairs, _| {
            let b = &mut importer.builder;
            let [x, y] = [pairs[0], pairs[1]].map(|key| {
                if b.dtype(key).is_float() { general::total_order(b, key) } else { Ok(key) }
            });
            Ok([b.build(x?.below(y?))?][..].into())
        })?;
        many(general::sort(n, &inputs, axis, &before)?)
    }),
    ("XlaVariadicSort", |n| {
        let (first, mut inputs) = (n.operand(0)?, n.all_operands()?);
        inputs.pop();
        let axis = n.axis_at(inputs.len(), n.rank(first))?;
        let before = body(n, 0, &Vec::from_iter(inputs.iter().flat_map(|&input| [input; 2])))?;
        many(general::sort(n, &inputs, axis, &before)?)
    }),
    ("XlaReducePrecision", |n| {
        let format = counts(&[n.int_or("exponent_bits", 8)?, n.int_or("mantissa_bits", 23)?])?;
        n.operand(0).and_then(|x| one(general::reduce_precision(n, x, [format[0], format[1]])?))
    }),
    ("XlaSetDynamicDimensionSize", |n| {
        let (input, size) = (n.operand(0)?, n.sizes_at(2)?);
        let (axis, zero) = (n.axis_at(1, n.rank(input))?, n.scalar(DType::I32, 0.0));
        one(n.extract_axis(input, axis, zero, size)?)
    }),
];

fn call_module(n: &mut Node) -> Result<Items> {
    let module = n.importer.file.adopt(n.required("module")?.string);
    let program = litesmith_stablehlo::parse(&module, "its module")?;
    let platforms = n.attribute("platforms")?.and_then(|all| all.list).unwrap_or_default().strings;
    let platform = platforms.iter().position(|name| name == "CPU").unwrap_or(0);
    let (operands, scope) = (n.all_operands()?, n.inner_scope());
    let definitions = &n.importer.library.definitions.user;
    let results = Call { program: &program, function: MAIN, platform, scope: &scope, definitions }
        .inline(n, &operands)?;
    results.into_iter().map(|value| n.importer.item(value)).collect()
}

fn counts(numbers: &[i64]) -> Result<Vec<usize>> {
    let count = |&number: &i64| {
        u32::try_from(number)
            .map(|count| count as usize)
            .map_err(|_| error!("{number} is out of range"))
    };
    numbers.iter().map(count).collect()
}

fn counts_at(n: &mut Node, index: usize) -> Result<Vec<usize>> {
    counts(&n.numbers_at(index, "a size or a step")?)
}

fn edges_at(n: &mut Node, index: usize) -> Result<Vec<[i64; 2]>> {
    Ok(n.numbers_at(index, "the padding")?.as_chunks().0.into())
}

/// The elements of a vector with one for each axis of the first operand.
fn scalars_at(n: &mut Node, index: usize) -> Result<Vec<Value>> {
    let (first, vector) = (n.operand(0)?, n.operand(index)?);
    let vector = general::position(n, vector)?;
    (0..n.rank(first) as i64).map(|axis| n.index_axis(vector, 0, axis)).collect()
}

fn axes<T: Message + Default>(n: &Node) -> Result<T> {
    T::decode(n.required("dimension_numbers")?.string).map_err(damaged)
}

/// The op's function number `index`, on scalars of the types that `like` have.
fn body(n: &mut Node, index: usize, like: &[Value]) -> Result<Body> {
    let (callees, dtypes) =
        (n.callees()?, Vec::from_iter(like.iter().map(|&value| n.dtype(value))));
    let (callee, caller, scope) =
        (callees.get(index).ok_or_else(|| error!("it lacks a function"))?, n.body, n.inner_scope());
    Body::new(n.importer, &dtypes, &[], |importer, scalars, _| {
        let (state, arguments) =
            (importer.state_values(), Vec::from_iter(scalars.iter().copied().map(Item::Tensor)));
        let results = importer.call(caller, callee, &arguments, None, &scope)?;
        ensure!(state == importer.state_values(), "its function writes a variable");
        results.iter().map(|item| importer.tensor(item)).collect()
    })
}

fn dot(n: &mut Node) -> Result<Items> {
    let (operands, axes) = (n.operands()?, axes::<DotAxes>(n)?);
    let how = Contraction {
        batch: [counts(&axes.left_batch)?, counts(&axes.right_batch)?],
        summed: [counts(&axes.left_summed)?, counts(&axes.right_summed)?],
    };
    let to = n.dtype_or("preferred_element_type", n.dtype(operands[0]))?;
    one(general::dot(n, operands, &how, to)?)
}

fn convolve(n: &mut Node) -> Result<Items> {
    let (operands, axes) = (n.operands()?, axes::<ConvolutionAxes>(n)?);
    let groups =
        counts(&[n.number_at(6, "the number of groups")?, n.int_or("batch_group_count", 1)?])?;
    let how = general::Convolution {
        input_axes: counts(
            &[vec![axes.input_batch], axes.input_sides, vec![axes.input_channels]].concat(),
        )?,
        filter_axes: counts(
            &[axes.filter_sides, vec![axes.filter_inputs, axes.filter_outputs]].concat(),
        )?,
        output_axes: counts(
            &[vec![axes.output_batch], axes.output_sides, vec![axes.output_channels]].concat(),
        )?,
        window: Window {
            size: Vec::new(),
            stride: counts_at(n, 2)?,
            edges: edges_at(n, 3)?,
            spread: counts_at(n, 4)?,
            dilation: counts_at(n, 5)?,
        },
        mirrored: Vec::new(),
        channel_groups: groups[0],
        batch_groups: groups[1],
    };
    let to = n.dtype_or("preferred_element_type", n.dtype(operands[0]))?;
    one(general::convolve(n, operands, &how, to)?)
}

fn indexing(n: &Node) -> Result<Indexing> {
    let axes = axes::<IndexingAxes>(n)?;
    Ok(Indexing {
        window_axes: counts(&axes.window)?,
        collapsed: counts(&axes.collapsed)?,
        indexed: counts(&axes.indexed)?,
        batch: [counts(&axes.operand_batch)?, counts(&axes.indices_batch)?],
        coordinate_axis: counts(&[axes.coordinates])?[0],
    })
}

/// Gives the operand of lower rank unit axes, so that its own become the listed ones.
fn broadcast(n: &mut Node) -> Result<Items> {
    let (operands, axes) = (n.operands::<2>()?, counts_at(n, 2)?);
    let rank = n.rank(operands[0]).max(n.rank(operands[1]));
    ensure!(axes.is_sorted_by(|a, b| a < b), "its axes must ascend");
    let raised = |b: &mut Builder, x: Value| match axes.is_empty() || b.rank(x) == rank {
        true => Ok(Item::Tensor(x)),
        false => (0..rank)
            .filter(|axis| !axes.contains(axis))
            .try_fold(x, |x, axis| b.expand_dims(x, axis))
            .map(Item::Tensor),
    };
    operands.into_iter().map(|x| raised(n, x)).collect()
}
