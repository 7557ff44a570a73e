//! The samples in a file, or in all the files of a folder.

use std::path::{Path, PathBuf};

use litesmith_ir::{DType, Function, Tensor, ensure, error};
use litesmith_kernels::reduce::Extremes;
use litesmith_kernels::{Cpu, Pool};
use litesmith_quantize::Samples;
use rayon::prelude::*;

use super::{Arrays, Images, Rows, to_edge};
use crate::{Diagnostic, Result};

pub(crate) struct Dataset<'a> {
    function: &'a Function,
    images: &'a Images,
    parts: Vec<Part>,
    /// The number of runs in each part and those before it.
    ends: Vec<usize>,
}

struct Part {
    path: PathBuf,
    /// A file with one sample is opened when that is needed, as there may be very many.
    inputs: Option<Vec<Rows>>,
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

impl<'a> Dataset<'a> {
    /// A folder may have a folder for each signature.
    pub fn open(path: &Path, function: &'a Function, images: &'a Images) -> Result<Self> {
        let below = path.read_dir().into_iter().flatten().flatten();
        let mut own = below
            .filter(|entry| function.signatures.iter().any(|name| entry.file_name() == **name));
        let path = own.next().map_or_else(|| path.into(), |entry| entry.path());
        let paths = if path.is_dir() { files_below(&path)? } else { vec![path] };
        let mut dataset = Self { function, images, parts: Vec::new(), ends: Vec::new() };
        let open = |path: PathBuf| {
            let inputs = (!is_image(&path)).then(|| dataset.bind(&path)).transpose()?;
            Ok(Part {
                path,
                inputs: inputs.filter(|inputs| inputs.iter().any(|rows| rows.count() > 1)),
            })
        };
        let parts: Vec<Result<Part>> = paths.into_par_iter().map(open).collect();
        dataset.parts = parts.into_iter().collect::<Result<_>>()?;
        let mut end = 0;
        for part in &dataset.parts {
            end += part.inputs.as_ref().map_or(1, |inputs| inputs[0].runs());
            dataset.ends.push(end);
        }
        ensure!(
            dataset.has_images() || *images == Images::default(),
            "the `--image` options need a folder of images"
        );
        Ok(dataset)
    }

    pub fn has_images(&self) -> bool {
        self.parts.iter().any(|part| is_image(&part.path))
    }

    /// The number of samples as the user counts them.
    pub fn rows(&self) -> usize {
        let rows = |part: &Part| part.inputs.iter().flatten().map(Rows::count).max().unwrap_or(1);
        self.parts.iter().map(rows).sum()
    }

    fn bind(&self, path: &Path) -> Result<Vec<Rows>> {
        let arrays = match is_image(path) {
            true => Arrays {
                path: path.into(),
                named: vec![(String::new(), Ok(self.images.read(path, self.function)?))],
            },
            false => Arrays::open(path)?,
        };
        Rows::bind(&arrays, self.function, false)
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
                opened = self.bind(&part.path)?;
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
        inputs.iter().map(finite).collect()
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
