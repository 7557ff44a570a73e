//! Matches arrays to a function's inputs, and cuts them into samples.

use litesmith_ir::{Constant, DType, Dim, Function, Tensor, Type, error};
use litesmith_kernels::reduce::Extremes;
use litesmith_kernels::{Cpu, Pool};
use litesmith_quantize::Samples;

use super::Arrays;
use crate::{Diagnostic, Result};

pub(crate) struct BoundSamples {
    inputs: Vec<Rows>,
}

/// One input's data.
struct Rows {
    /// Says where in the user's files, for errors.
    place: String,
    /// Its first axis runs over the rows.
    array: Constant,
    /// How many rows one run of the model takes: more than one if its batch is fixed so.
    per_run: usize,
    dtype: DType,
    shape: Vec<usize>,
}

impl BoundSamples {
    pub fn new(arrays: &Arrays, function: &Function) -> Result<Self> {
        let bind = |(name, ty): (&str, &Type)| {
            // With one input and one array there is nothing to confuse.
            let only = arrays
                .named
                .first()
                .filter(|_| arrays.named.len() == 1 && function.inputs().len() == 1);
            let found = arrays.named.iter().find(|(key, _)| key == name).or(only);
            let (key, array) = found.ok_or_else(|| missing(arrays, function, name))?;
            let place = format!(
                "{}{}",
                arrays.path.display(),
                if key.is_empty() { String::new() } else { format!(", array `{key}`") }
            );
            let array = array.as_ref().map_err(|cause| error!("{cause}").at(&place))?;
            Rows::new(place.clone(), array, name, ty).map_err(|error| error.at(place))
        };
        let inputs = function
            .inputs()
            .map(bind)
            .collect::<Result<Vec<_>>>()
            .map_err(|error| error.context("cannot calibrate"))?;
        if inputs.iter().any(|rows| rows.runs() != inputs[0].runs()) {
            let error = error!("cannot calibrate: the inputs have different numbers of samples");
            return Err(inputs.iter().fold(error, |error, rows| {
                error.note(format!("{} has {}", rows.place, rows.count()))
            }));
        }
        Ok(Self { inputs })
    }

    /// The number of samples as the user counts them.
    pub fn rows(&self) -> usize {
        self.inputs.iter().map(Rows::count).max().unwrap_or(0)
    }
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
        .at(arrays.path.display())
        .note(if names.is_empty() {
            "the file has no named arrays".into()
        } else {
            format!("the file has: {}", names.join(", "))
        })
        .help(format!(
            "save it with `numpy.savez(path, {})`, or pick other signatures with `--signature`",
            keywords.join(", ")
        ))
}

impl Samples for BoundSamples {
    fn count(&self) -> usize {
        self.inputs.first().map_or(1, Rows::runs)
    }

    fn get(&self, index: usize, pool: &mut Pool) -> Result<Vec<Tensor>> {
        self.inputs.iter().map(|rows| rows.get(index, pool)).collect()
    }
}

impl Rows {
    fn new(place: String, array: &Constant, name: &str, input: &Type) -> Result<Self> {
        let fits = |shape: &[usize]| {
            let within =
                |(dim, &size): (&Dim, &usize)| dim.bound().is_none_or(|bound| size as i64 <= bound);
            input.meet(&Type::fixed(input.dtype, shape)).is_ok()
                && input.shape.iter().zip(shape).all(within)
        };
        let (whole, batch) =
            (array.shape(), input.shape.first().and_then(Dim::size).unwrap_or(1).max(1));
        let row = whole.get(1..).unwrap_or_default();
        let (array, per_run, shape) = match ([&[batch], row].concat(), [&[1], whole].concat()) {
            _ if array.is_empty() => return Err(error!("the array is empty")),
            (batched, _) if !whole.is_empty() && fits(&batched) => (array.clone(), batch, batched),
            _ if !whole.is_empty() && fits(row) => (array.clone(), 1, row.to_vec()),
            // One sample, with or without its batch axis.
            (_, single) if fits(whole) => (array.reshaped(&single), 1, whole.to_vec()),
            (_, single) if fits(&single) => (array.reshaped(&single), 1, single),
            (mut batched, _) => {
                let (found, channels_last) = (Type::fixed(array.dtype(), whole), batched.len() > 2);
                batched[1..].rotate_left(usize::from(channels_last));
                return Err(error!("the samples' shape does not match the model")
                    .note(format!("input `{name}` takes {input}, and the array, with a sample per row, is {found}"))
                    .help_if(channels_last && fits(&batched), "the samples look channels-first; move the channels to the last axis"));
            }
        };
        Ok(Self { place, array, per_run, dtype: input.dtype, shape })
    }

    fn count(&self) -> usize {
        self.array.shape()[0]
    }

    fn runs(&self) -> usize {
        self.count().div_ceil(self.per_run)
    }

    fn get(&self, run: usize, pool: &mut Pool) -> Result<Tensor> {
        if self.per_run == 1 {
            return Ok(self.row(run, pool)?.reshaped(&self.shape));
        }
        let mut batch = Tensor::allocate(pool, self.dtype, &self.shape);
        let row_bytes = batch.bytes().len() / self.per_run;
        for (index, slot) in
            (run * self.per_run..).zip(batch.bytes_mut().chunks_exact_mut(row_bytes))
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
        let row = stored.cast(self.dtype);
        let fault = match self.dtype.is_float() {
            true if !Extremes::of(Cpu::serial(), row.cast(DType::F32).values()).finite => {
                "a NaN or an infinity".into()
            }
            false if row.to_f64s() != stored.to_f64s() => {
                format!("a value that {} cannot hold", self.dtype)
            }
            _ => return Ok(row),
        };
        Err(error!("cannot calibrate: a sample has {fault}")
            .at(format!("{}, sample {index}", self.place)))
    }
}
