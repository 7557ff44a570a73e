//! The samples in a file, in all the files of a folder, or in batches.

use std::path::{Path, PathBuf};

use litesmith_ir::{DType, Function, Tensor, ensure, error};
use litesmith_kernels::reduce::Extremes;
use litesmith_kernels::{Cpu, Pool};
use litesmith_quantize::Samples;
use rayon::prelude::*;

use super::{Arrays, Batches, Data, Images, Rows, to_edge};
use crate::{Diagnostic, Fault, Result};

pub(crate) struct Dataset<'a> {
    function: &'a Function,
    images: &'a Images,
    parts: Vec<Part<'a>>,
    /// The number of runs in each part and those before it.
    ends: Vec<usize>,
}

struct Part<'a> {
    source: Source<'a>,
    /// The number of samples as the user counts them.
    rows: usize,
    /// Only a file of several samples stays open, as there may be very many parts.
    inputs: Option<Vec<Rows>>,
}

enum Source<'a> {
    Image(PathBuf),
    Arrays(Data),
    Call(&'a dyn Batches, usize),
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    extensions
        .iter()
        .any(|wanted| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(wanted)))
}

fn is_image(path: &Path) -> bool {
    has_extension(path, &["jpg", "jpeg", "png"])
}

/// The data files below a folder, in order of name. Hidden ones are the operating system's.
fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_shown);
    let paths =
        entries.map(|entry| entry.map(walkdir::DirEntry::into_path)).collect::<Result<Vec<_>, _>>();
    let mut paths = paths.map_err(|cause| Diagnostic::unreadable(folder, cause))?;
    paths.retain(|path| (is_image(path) || has_extension(path, &["npy", "npz"])) && path.is_file());
    if paths.is_empty() {
        return Err(Diagnostic::unreadable(
            folder,
            "the folder has no .npz, .npy, JPEG or PNG files",
        ));
    }
    Ok(paths)
}

/// A folder may have a folder for each signature.
fn sources<'a>(data: &'a Data, function: &Function) -> Result<Vec<Source<'a>>> {
    let mut sources = Vec::new();
    match data {
        Data::Rows(_) => sources.push(Source::Arrays(data.clone())),
        Data::Calls(batches) => {
            for index in 0..batches.count() {
                let signature = batches.get(index)?.signature;
                if signature.is_none_or(|name| function.signatures.contains(&name)) {
                    sources.push(Source::Call(&**batches, index));
                }
            }
        }
        Data::Path(path) => {
            let below = path.read_dir().into_iter().flatten().flatten();
            let mut own = below
                .filter(|entry| function.signatures.iter().any(|name| entry.file_name() == **name));
            let path = own.next().map_or_else(|| path.into(), |entry| entry.path());
            let paths = if path.is_dir() { files_below(&path)? } else { vec![path] };
            sources.extend(paths.into_iter().map(|path| match is_image(&path) {
                true => Source::Image(path),
                false => Source::Arrays(path.into()),
            }));
        }
    }
    ensure!(!sources.is_empty(), "there is no sample for signature `{}`", function.name());
    Ok(sources)
}

impl<'a> Dataset<'a> {
    pub fn open(data: &'a Data, function: &'a Function, images: &'a Images) -> Result<Self> {
        let mut dataset = Self { function, images, parts: Vec::new(), ends: Vec::new() };
        let open = |source| {
            let is_image = matches!(source, Source::Image(_));
            let inputs = if is_image { Vec::new() } else { dataset.bind(&source)? };
            let rows = inputs.iter().map(Rows::count).max().unwrap_or(1);
            let runs = inputs.first().map_or(1, Rows::runs);
            let stays_open = rows > 1 && matches!(source, Source::Arrays(_));
            Ok((Part { source, rows, inputs: stays_open.then_some(inputs) }, runs))
        };
        let sources = Fault::Data.of(sources(data, function))?;
        for opened in sources.into_par_iter().map(open).collect::<Vec<Result<_>>>() {
            let (part, runs) = Fault::Data.of(opened)?;
            dataset.parts.push(part);
            dataset.ends.push(dataset.ends.last().unwrap_or(&0) + runs);
        }
        ensure!(
            dataset.has_images() || images.describes_arrays || *images == Images::default(),
            "the `--image` options need a folder of images"
        );
        Ok(dataset)
    }

    pub fn has_images(&self) -> bool {
        self.parts.iter().any(|part| matches!(part.source, Source::Image(_)))
    }

    /// The number of samples as the user counts them.
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.rows).sum()
    }

    fn bind(&self, source: &Source) -> Result<Vec<Rows>> {
        let function = self.function;
        let arrays = match source {
            Source::Image(path) => Arrays {
                place: path.display().to_string(),
                named: vec![(String::new(), Ok(self.images.read(path, function)?))],
            },
            Source::Arrays(data) => Arrays::only(data, function)?,
            &Source::Call(batches, index) => {
                Arrays::of_batch(batches.get(index)?, function, format!("batch {index}"))?
            }
        };
        // A call is cut into samples where that is surely its batch, which takes far less memory.
        let is_whole = matches!(source, Source::Call(..)) && !arrays.are_batches_for(function);
        Rows::bind(&arrays, function, is_whole)
    }

    /// One run's inputs, with real numbers for the quantized ones.
    pub fn reals(&self, index: usize, pool: &mut Pool) -> Result<Vec<Tensor>> {
        let at = self.ends.partition_point(|&end| end <= index);
        let (part, run) =
            (&self.parts[at], index - at.checked_sub(1).map_or(0, |before| self.ends[before]));
        let opened;
        let inputs = match &part.inputs {
            Some(inputs) => inputs,
            None => {
                opened = Fault::Data.of(self.bind(&part.source))?;
                &opened
            }
        };
        let finite = |rows: &Rows| {
            let tensor = rows.get(run, pool)?;
            let values = tensor.dtype().is_float().then(|| tensor.cast(DType::F32));
            let is_bad = |row: &[f32]| !Extremes::of(Cpu::serial(), row).finite;
            let row_len = (tensor.len() / rows.per_run).max(1);
            match values.and_then(|values| values.values().chunks(row_len).position(is_bad)) {
                Some(row) => Err(error!("a sample has a NaN or an infinity").at(format!(
                    "{}, sample {}",
                    rows.place,
                    run * rows.per_run + row
                ))),
                None => Ok(tensor),
            }
        };
        Fault::Data.of(inputs.iter().map(finite).collect())
    }
}

impl Samples for Dataset<'_> {
    fn count(&self) -> usize {
        self.ends[self.ends.len() - 1]
    }

    fn get(&self, index: usize, pool: &mut Pool) -> Result<Vec<Tensor>> {
        let reals = self.reals(index, pool).map_err(|error| error.context("cannot calibrate"))?;
        let reals = reals.into_iter().zip(self.function.inputs());
        Ok(reals.map(|(real, (_, edge))| to_edge(real, edge)).collect())
    }
}
