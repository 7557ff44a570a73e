//! Resizing. Where the runtime's own op samples the same places it is used, and otherwise each
//! axis is resized by a gather.

use litesmith_kernels::resize::Sampling;

use super::prelude::*;
use super::sampling::cubic_weight;
use super::windows::channels_last;

pub const OPS: Table = &[("Resize Upsample", resize)];

const TRANSFORMS: &str = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize";
const PLAIN: Sampling = Sampling { align_corners: false, half_pixel: false };
const CENTRED: Sampling = Sampling { half_pixel: true, ..PLAIN };
const ALIGNED: Sampling = Sampling { align_corners: true, ..PLAIN };

struct Method {
    mode: &'static str,
    transform: &'static str,
    rounding: &'static str,
    antialias: bool,
}

/// One axis. Its sizes are `i32` scalars, and the rest are `f32` scalars.
#[derive(Clone, Copy)]
struct Side {
    axis: usize,
    from: Value,
    to: Value,
    /// Absent where it is exactly `to / from`.
    scale: Option<Value>,
    /// The start and end of the part that is resized, as shares of the whole.
    region: Option<[Value; 2]>,
}

fn resize(n: &mut Node) -> Result<Items> {
    let (x, is_old) = (n.input(0)?, n.version < 11);
    let method = Method {
        mode: n.choice("mode", "nearest linear bilinear cubic")?.trim_start_matches("bi"),
        transform: if is_old {
            "asymmetric"
        } else {
            n.choice("coordinate_transformation_mode", TRANSFORMS)?
        },
        rounding: if is_old {
            "old"
        } else {
            n.choice("nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil")?
        },
        antialias: n.flag("antialias"),
    };
    let sides = sides(n, x, &method)?;
    let changes = |side: &&Side| {
        let same = side.scale.is_none() && n.dim(side.from).same_as(&n.dim(side.to));
        !same || side.region.is_some()
    };
    let changed: Vec<Side> = sides.iter().filter(changes).copied().collect();
    let dtype = n.dtype(x);
    ensure!(dtype.is_float() || method.mode == "nearest", "it cannot interpolate {dtype}");
    if let Some(resized) = whole_op(n, x, &method, &changed)? {
        return one(resized);
    }
    one(changed.iter().try_fold(x, |x, side| resize_axis(n, x, &method, side))?)
}

/// The elements of a vector of floats. Exporters join constant ones to computed ones.
fn reals(n: &mut Node, vector: Value) -> Result<Vec<Value>> {
    let parts = match n.producer(vector).map(|node| n.op_of(node)) {
        Some(Op::Concat(concat)) => concat.inputs.clone(),
        _ => vec![vector],
    };
    let mut elements = Vec::new();
    for part in parts {
        let (len, part) = (n.fixed_size(part, 0)?, n.build(part.cast(DType::F32))?);
        ensure!(
            n.rank(part) == 1 && len <= 64,
            "{} does not hold a number for each axis",
            n.type_of(part)
        );
        for place in 0..len {
            elements.push(n.index_axis(part, 0, place as i64)?);
        }
    }
    Ok(elements)
}

fn sides(n: &mut Node, x: Value, method: &Method) -> Result<Vec<Side>> {
    let rank = n.rank(x);
    let axes = n.ints("axes").map_or(Ok((0..rank).collect()), |axes| n.axes_of(rank, axes))?;
    let froms = axes.iter().map(|&axis| n.size_of(x, axis)).collect::<Result<Vec<_>>>()?;
    let scales = match n.floats("scales") {
        Some(scales) => Some(n.literal(Constant::new(&[scales.len()], scales))),
        None => n.optional(if n.version < 11 { 1 } else { 2 })?,
    };
    let scales = scales.map_or(Ok(Vec::new()), |scales| reals(n, scales))?;
    let sizes = if scales.is_empty() { n.sizes_at(3)? } else { Vec::new() };
    ensure!(scales.len() + sizes.len() == axes.len(), "it needs a scale or a size for each axis");
    let crops = method.transform == "tf_crop_and_resize";
    let region =
        n.optional(1)?.filter(|_| crops).map_or(Ok(Vec::new()), |region| reals(n, region))?;
    ensure!(
        region.is_empty() || region.len() == 2 * axes.len(),
        "`roi` needs two numbers for each axis"
    );

    let policy = n.choice("keep_aspect_ratio_policy", "stretch not_larger not_smaller")?;
    let ratios =
        sizes.iter().zip(&froms).map(|(to, from)| to.cast(DType::F32) / from.cast(DType::F32));
    let common =
        ratios.reduce(|a, b| if policy == "not_larger" { a.at_most(b) } else { a.at_least(b) });
    let common = common.filter(|_| policy != "stretch").map(|ratio| n.build(ratio)).transpose()?;
    let side = |(place, (&axis, &from)): (usize, (&usize, &Value))| {
        let (to, scale) = match (scales.get(place).copied(), common) {
            (Some(scale), _) => match n.splat(scale) {
                Some(factor) if factor.is_nan() || factor <= 0.0 => {
                    bail!("a scale cannot be {factor}")
                }
                Some(factor) if factor.fract() == 0.0 => {
                    (n.build(from * count("a scale", factor as i64)? as f64)?, None)
                }
                _ => (n.build((from.cast(DType::F32) * scale).cast(DType::I32))?, Some(scale)),
            },
            (None, Some(scale)) => {
                (n.build((from.cast(DType::F32) * scale + 0.5).cast(DType::I32))?, Some(scale))
            }
            (None, None) => (sizes[place], None),
        };
        let is_exact = |scale: &Value| match [from, to, *scale].map(|number| n.splat(number)) {
            [Some(from), Some(to), Some(scale)] => from * scale == to,
            _ => false,
        };
        let region = region.get(place).map(|&start| [start, region[axes.len() + place]]);
        let region = region.filter(|ends| ends.map(|end| n.splat(end)) != [Some(0.0), Some(1.0)]);
        Ok(Side { axis, from, to, scale: scale.filter(|scale| !is_exact(scale)), region })
    };
    axes.iter().zip(&froms).enumerate().map(side).collect()
}

impl Side {
    fn factor(&self) -> Formula {
        self.scale.map_or(self.to.cast(DType::F32) / self.from.cast(DType::F32), Formula::from)
    }

    /// Where each element of the result lies in the input. Multiplying before dividing keeps the
    /// places exact that fall on an element, or midway between two.
    fn positions(&self, b: &mut Builder, method: &Method) -> Result<Value> {
        let (from, to) = (b.build(self.from.cast(DType::F32))?, b.build(self.to.cast(DType::F32))?);
        let at = b.count_up_to(self.to)?.cast(DType::F32);
        let unscaled = |at: Formula| self.scale.map_or(at.clone() * from / to, |scale| at / scale);
        let (centred, steps) = (unscaled(at.clone() + 0.5), (to - 1.0).at_least(1.0));
        b.build(match (method.transform, self.region) {
            ("asymmetric", _) => unscaled(at),
            ("tf_half_pixel_for_nn", _) => centred,
            ("pytorch_half_pixel", _) => to.above(1.0).select(centred - 0.5, 0.0),
            ("half_pixel_symmetric", _) => centred - 0.5 + (from - unscaled(to.into())) * 0.5,
            ("half_pixel", _) => centred - 0.5,
            ("align_corners", _) => at * (from - 1.0) / steps,
            (_, region) => {
                let [start, end] =
                    region.map_or([0.0.into(), 1.0.into()], |ends| ends.map(Formula::from));
                let span = (end - start.clone()) * (from - 1.0);
                to.above(1.0).select(at * span.clone() / steps, span * 0.5) + start * (from - 1.0)
            }
        })
    }

    fn clamped(&self, place: Formula) -> Formula {
        place.cast(DType::I32).at_most(self.from - 1.0).at_least(0.0)
    }

    fn nearest(&self, b: &mut Builder, method: &Method) -> Result<Value> {
        let at = self.positions(b, method)?;
        let up = |at: Formula| at.unary(UnaryKind::Ceil);
        b.build(self.clamped(match method.rounding {
            "round_prefer_floor" => up(at - 0.5),
            "round_prefer_ceil" => (at + 0.5).floor(),
            "floor" => at.floor(),
            "ceil" => up(at.into()),
            _ => self.factor().below(1.0).select(up(at.into()), at.floor()),
        }))
    }

    /// Whether the runtime's op, with this sampling, does to the axis what `method` does.
    fn suits(&self, b: &mut Builder, method: &Method, sampling: Sampling) -> Result<bool> {
        let [from, to] =
            [self.from, self.to].map(|size| b.tracked(size).map_or(Dim::Unknown, |s| s[0].clone()));
        if method.transform == "tf_crop_and_resize" || from.is(0) || to.is(0) {
            return Ok(false);
        }
        if let ("nearest", Some(from), Some(to)) = (method.mode, from.size(), to.size()) {
            let wanted = self.nearest(b, method)?;
            let same = |wanted: Vec<i64>| {
                sampling.nearest(from, to).into_iter().map(|at| at as i64).eq(wanted)
            };
            return Ok(b.integers(wanted).is_some_and(same));
        }
        let is_centred = method.transform.starts_with("half_pixel")
            || method.transform == "pytorch_half_pixel" && to.at_least(2);
        let times =
            to.div_floor(from.clone()).fixed().filter(|&times| to.same_as(&(from.clone() * times)));
        let is_centred = is_centred || method.transform == "pytorch_half_pixel" && times.is_some();
        Ok(match (method.mode, sampling.align_corners, sampling.half_pixel) {
            ("cubic", ..) => false,
            ("linear", ..) if method.antialias && !to.at_least(from) => false,
            ("linear", true, _) => method.transform == "align_corners",
            _ if self.scale.is_some() => false,
            ("linear", _, true) => is_centred,
            ("linear", ..) => method.transform == "asymmetric",
            // Enlarging a whole number of times repeats each element, in most ways of rounding.
            (_, _, half_pixel) => {
                let repeats = match method.transform {
                    "asymmetric" => matches!(method.rounding, "floor" | "old"),
                    _ => is_centred && method.rounding.starts_with("round"),
                };
                half_pixel && repeats && times.is_some()
            }
        })
    }
}

/// One resize of an image or a sequence, whose channels may come first or last.
fn whole_op(n: &mut Node, x: Value, method: &Method, changed: &[Side]) -> Result<Option<Value>> {
    let rank = n.rank(x);
    let within =
        |first: usize| changed.iter().all(|side| (first..first + rank - 2).contains(&side.axis));
    let has_kernel = matches!(n.dtype(x), DType::F32 | DType::I8 | DType::U8);
    if changed.is_empty() || !has_kernel || !(3..=4).contains(&rank) || !within(2) && !within(1) {
        return Ok(None);
    }
    let first = if within(2) { 2 } else { 1 };
    for sampling in [CENTRED, PLAIN, ALIGNED] {
        let suits = changed.iter().map(|side| side.suits(n, method, sampling));
        if !suits.collect::<Result<Vec<_>>>()?.into_iter().all(|suits| suits) {
            continue;
        }
        let mut sizes = n.sizes_of(x)?;
        changed.iter().for_each(|side| sizes[side.axis] = side.to);
        let sizes = [vec![n.index(1); 4 - rank], sizes[first..first + rank - 2].to_vec()].concat();
        let (size, Sampling { align_corners, half_pixel }) = (n.join_sizes(&sizes)?, sampling);
        let kind =
            if method.mode == "nearest" { ResizeKind::Nearest } else { ResizeKind::Bilinear };
        let resize = |n: &mut Node, x: Value| {
            let input = if rank == 3 { n.expand_dims(x, 1)? } else { x };
            let resized = n.op(Resize { kind, input, size, align_corners, half_pixel })?;
            n.squeeze(resized, &[1][..4 - rank])
        };
        return if first == 2 { channels_last(n, x, resize) } else { resize(n, x) }.map(Some);
    }
    Ok(None)
}

fn resize_axis(n: &mut Node, x: Value, method: &Method, side: &Side) -> Result<Value> {
    let (at, trailing) = (side.positions(n, method)?, n.rank(x) - side.axis - 1);
    let resized = if method.mode == "nearest" {
        let indices = side.nearest(n, method)?;
        n.gather(x, indices, side.axis)?
    } else {
        let (places, weights) = taps(n, method, side, at)?;
        let (indices, weights) =
            (n.build(side.clamped(places.into()))?, n.append_axes(weights, trailing)?);
        let seen = n.gather(x, indices, side.axis)?;
        let terms = n.build(seen * weights)?;
        n.reduce(ReduceKind::Sum, terms, &[side.axis], false)?
    };
    if side.region.is_none() {
        return Ok(resized);
    }
    let inside =
        n.build(at.not_below(0.0).and(at.not_above((side.from - 1.0).cast(DType::F32))))?;
    let (inside, outside) =
        (n.append_axes(inside, trailing)?, n.float_or("extrapolation_value", 0.0));
    n.build(inside.select(resized, outside))
}

/// The places that each element of the result (a column) is made from, and their weights.
fn taps(n: &mut Node, method: &Method, side: &Side, at: Value) -> Result<(Value, Value)> {
    let mut sharpness = 1.0;
    if method.antialias {
        let factor = n.build(side.factor())?;
        sharpness =
            n.splat(factor).ok_or_else(|| not_constant("with `antialias`, the scale"))?.min(1.0);
    }
    let radius = if method.mode == "cubic" { 2.0 } else { 1.0 };
    let reach = count("the filter's reach", (radius / sharpness).ceil() as i64)?;
    let offsets = n.table([2 * reach, 1], |tap, _| tap as f64 + 1.0 - reach as f64)?;
    let places = n.build(at.floor() + offsets)?;
    let distance = n.build((places - at).abs() * sharpness)?;
    let mut weights = match method.mode {
        "cubic" => cubic_weight(distance, n.float_or("cubic_coeff_a", -0.75)),
        _ => (1.0 - distance).relu(),
    };
    if n.flag("exclude_outside") {
        let inside = places.not_below(0.0).and(places.below(side.from.cast(DType::F32)));
        weights = weights * inside.cast(DType::F32);
    }
    let weights = n.build(weights)?;
    let totals = n.reduce(ReduceKind::Sum, weights, &[0], true)?;
    Ok((places, n.build(weights / totals.equals(0.0).select(1.0, totals))?))
}
