//! Matches one file's arrays to a function's inputs, and cuts them into samples.

use litesmith_ir::{Constant, DType, Dim, Function, Tensor, Type, error};
use litesmith_kernels::Pool;

use super::{Arrays, from_edge};
use crate::{Diagnostic, Result};

/// Rows that have been read are given back to the system in stretches of this many elements.
const RELEASED_AT_ONCE: usize = 256 * 1024;

/// One input's data.
pub(crate) struct Rows {
    /// Says where in the user's files, for errors.
    pub place: String,
    /// Its first axis runs over the rows.
    array: Constant,
    /// How many rows one run of the model takes.
    pub per_run: usize,
    input: Type,
    shape: Vec<usize>,
}

fn fits(input: &Type, shape: &[usize]) -> bool {
    let within =
        |(dim, &size): (&Dim, &usize)| dim.bound().is_none_or(|bound| size as i64 <= bound);
    input.meet(&Type::fixed(input.dtype, shape)).is_ok()
        && input.shape.iter().zip(shape).all(within)
}

impl Rows {
    /// With `whole`, arrays that all fit their inputs as they are make one run.
    pub fn bind(arrays: &Arrays, function: &Function, whole: bool) -> Result<Vec<Self>> {
        let found = function.inputs().map(|(name, _)| find(arrays, function, name));
        let found = found.collect::<Result<Vec<_>>>()?;
        let pairs = || found.iter().zip(function.inputs());
        let whole = whole && pairs().all(|((_, array), (_, ty))| fits(ty, array.shape()));
        let bound = pairs().map(|((place, array), (name, ty))| {
            Self::new(place, array, (name, ty), whole).map_err(|error| error.at(place))
        });
        let bound = bound.collect::<Result<Vec<_>>>()?;
        if bound.iter().any(|rows| rows.runs() != bound[0].runs()) {
            let error = error!("the inputs have different numbers of samples");
            return Err(bound.iter().fold(error, |error, rows| {
                error.note(format!("{} has {}", rows.place, rows.count()))
            }));
        }
        Ok(bound)
    }

    fn new(
        place: &str,
        array: &Constant,
        (name, input): (&str, &Type),
        as_is: bool,
    ) -> Result<Self> {
        let (whole, batch) =
            (array.shape(), input.shape.first().and_then(Dim::size).unwrap_or(1).max(1));
        let (row, fits) =
            (whole.get(1..).unwrap_or_default(), |shape: &[usize]| fits(input, shape));
        let (array, per_run, shape) = match ([&[batch], row].concat(), [&[1], whole].concat()) {
            (_, single) if as_is => (array.reshaped(&single), 1, whole.to_vec()),
            _ if array.is_empty() => return Err(error!("the array is empty")),
            (batched, _) if !whole.is_empty() && fits(&batched) => (array.clone(), batch, batched),
            _ if !whole.is_empty() && fits(row) => (array.clone(), 1, row.to_vec()),
            // One sample, with or without its batch axis.
            (_, single) if fits(whole) => (array.reshaped(&single), 1, whole.to_vec()),
            (_, single) if fits(&single) => (array.reshaped(&single), 1, single),
            (batched, _) => {
                let turned = |turn: fn(&mut [usize], usize)| {
                    let mut shape = batched.clone();
                    shape.len() > 2 && {
                        turn(&mut shape[1..], 1);
                        fits(&shape)
                    }
                };
                let found = Type::fixed(array.dtype(), whole);
                return Err(error!("the samples' shape does not match the model")
                    .note(format!("input `{name}` takes {input}, and the array, with a sample per row, is {found}"))
                    .help_if(turned(<[usize]>::rotate_left), "the samples look channels-first; move the channels to the last axis")
                    .help_if(turned(<[usize]>::rotate_right), "the samples look channels-last; move the channels to axis 1, or pass `--channels-last`"));
            }
        };
        if !array.dtype().is_numeric() || !input.dtype.is_numeric() {
            litesmith_ir::ensure!(
                array.dtype() == input.dtype,
                "input `{name}` takes {input}, not {}",
                array.dtype()
            );
        }
        Ok(Self { place: place.into(), array, per_run, input: input.clone(), shape })
    }

    /// The number of samples as the user counts them.
    pub fn count(&self) -> usize {
        self.array.shape()[0]
    }

    pub fn runs(&self) -> usize {
        self.count().div_ceil(self.per_run)
    }

    /// Whether the rows lie along the input's own first axis, rather than one of their own.
    pub fn is_batched(&self) -> bool {
        self.array.shape().len() == self.shape.len()
    }

    /// One run's values. Those of a quantized input are real numbers.
    pub fn get(&self, run: usize, pool: &mut Pool) -> Result<Tensor> {
        let first = self.row(run * self.per_run, pool)?;
        if self.per_run == 1 {
            return Ok(first.reshaped(&self.shape));
        }
        let mut batch = Tensor::allocate(pool, first.dtype(), &self.shape);
        for (index, slot) in
            (run * self.per_run..).zip(batch.bytes_mut().chunks_exact_mut(first.bytes().len()))
        {
            // The first rows fill up the last batch.
            slot.copy_from_slice(self.row(index % self.count(), pool)?.bytes());
        }
        Ok(batch)
    }

    fn row(&self, index: usize, pool: &mut Pool) -> Result<Tensor> {
        let shape = [&[1], &self.array.shape()[1..]].concat();
        let stored =
            self.array.strided(&shape, |layout| layout.stepped(0, index, 1)).to_tensor_in(pool);
        let [from, to] = [index, index + 1].map(|row| row * stored.len() / RELEASED_AT_ONCE);
        self.array.release(from * RELEASED_AT_ONCE..to * RELEASED_AT_ONCE);
        if self.input.is_quantized() && stored.dtype() != self.input.dtype {
            return Ok(stored.cast(DType::F32));
        }
        let row = stored.cast(self.input.dtype);
        if !row.dtype().is_float()
            && row.dtype() != stored.dtype()
            && row.to_f64s() != stored.to_f64s()
        {
            return Err(error!("a sample has a value that {} cannot hold", row.dtype())
                .at(format!("{}, sample {index}", self.place)));
        }
        Ok(from_edge(row, &self.input))
    }
}

/// The array for an input, and its place. `SIGNATURE/INPUT` goes before the plain name.
fn find<'a>(
    arrays: &'a Arrays,
    function: &Function,
    input: &str,
) -> Result<(String, &'a Constant)> {
    let keys = function.signatures.iter().map(|signature| format!("{signature}/{input}"));
    let named = |name: String| arrays.named.iter().find(|(key, _)| *key == name);
    // With one input and one array there is nothing to confuse.
    let only =
        arrays.named.first().filter(|_| arrays.named.len() == 1 && function.inputs().len() == 1);
    let found = keys.chain([input.into()]).find_map(named).or(only);
    let (key, array) = found.ok_or_else(|| missing(arrays, function, input))?;
    let mut place = arrays.place.clone();
    if !key.is_empty() {
        place += &format!(", array `{key}`");
    }
    let array = array.as_ref().map_err(|cause| error!("{cause}").at(&place))?;
    Ok((place, array))
}

fn missing(arrays: &Arrays, function: &Function, input: &str) -> Diagnostic {
    let names: Vec<&str> = arrays
        .named
        .iter()
        .map(|(name, _)| name.as_str())
        .filter(|name| !name.is_empty())
        .collect();
    let keywords: Vec<String> =
        function.input_names.iter().map(|name| format!("{name}=...")).collect();
    error!("there is no array for input `{input}` of signature `{}`", function.name())
        .at(&arrays.place)
        .note(if names.is_empty() {
            "it has no named arrays".into()
        } else {
            format!("it has: {}", names.join(", "))
        })
        .help(format!(
            "name the arrays as in `numpy.savez(path, {})`, or pick other signatures with `--signature`",
            keywords.join(", ")
        ))
}
