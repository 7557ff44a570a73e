//! The `.keras` format, zipped or as a folder. A weight's path follows the attributes that lead
//! from the model to its layer, and a layer in a list is known by its class and a counter.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use crc_fast::CrcAlgorithm;
use litesmith_ir::{Constant, DType, Result, Storage, ensure, error};
use zip::{CompressionMethod, ZipArchive};

use super::hdf5::Arrays;
use super::slots::slots;
use super::{Saved, Weights};
use crate::json;
use crate::layer::{Generation, Layer, Role};

pub const WEIGHTS_FILE: &str = "model.weights.h5";
/// The asset of a lookup layer, which is handed over as a weight of bytes.
pub const VOCABULARY: &str = "vocabulary.txt";

pub enum Archive {
    Zip(Storage),
    Folder(PathBuf),
}

pub fn open(model: &Path, file: &Storage) -> Result<Saved> {
    let archive =
        if model.is_dir() { Archive::Folder(model.into()) } else { Archive::Zip(file.clone()) };
    let required = |name: &str| {
        let entry = archive.entry(name)?;
        entry.ok_or_else(|| error!("it has no {name}, so it is not a whole Keras model"))
    };
    let description = || -> Result<_> {
        Ok((json::parse(&required("config.json")?)?, json::parse(&required("metadata.json")?)?))
    };
    let (arrays, description) =
        rayon::join(|| Arrays::open(&required(WEIGHTS_FILE)?, modern_spelling), description);
    let (config, metadata) = description?;
    let generation = super::generation(metadata["keras_version"].as_str())?;
    Ok(Saved { config, generation, arrays: arrays?, archive: Some(archive) })
}

/// Versions differ in which attributes are private, and some join paths with backslashes on Windows.
fn modern_spelling(name: String) -> String {
    let parts = name.split('\\').map(|part| match part.trim_start_matches('_') {
        "layer_checkpoint_dependencies" | "pipeline_layers" => "layers",
        public => public,
    });
    parts.collect::<Vec<_>>().join("/")
}

impl Archive {
    fn entry(&self, name: &str) -> Result<Option<Storage>> {
        match self {
            Self::Zip(file) => unzip(file, name),
            Self::Folder(folder) => {
                let path = Some(folder.join(name)).filter(|path| path.exists());
                path.map(|path| Storage::map(&path).map_err(|cause| error!("{name}: {cause}")))
                    .transpose()
            }
        }
    }

    pub fn bind(&self, saved: &Saved, root: &Layer, weights: &mut Weights) -> Result<()> {
        Binder { archive: self, saved, weights, visited: Vec::new() }.visit(root, "")
    }
}

fn unzip(file: &Storage, name: &str) -> Result<Option<Storage>> {
    let damaged =
        |cause: &dyn std::fmt::Display| error!("the archive is damaged or cut short ({cause})");
    let mut zip = ZipArchive::new(Cursor::new(&file[..])).map_err(|cause| damaged(&cause))?;
    if zip.index_for_name(name).is_none() {
        return Ok(None);
    }
    let entry = zip.by_name(name).map_err(|cause| damaged(&cause))?;
    let size = usize::try_from(entry.size()).unwrap_or(usize::MAX);
    if entry.compression() == CompressionMethod::Stored {
        let start = entry.data_start().and_then(|start| usize::try_from(start).ok());
        let bytes = start.and_then(|start| file.part(start..start.checked_add(size)?));
        let intact =
            bytes.filter(|bytes| bytes.checksum(CrcAlgorithm::Crc32IsoHdlc) == entry.crc32());
        return intact.map(Some).ok_or_else(|| damaged(&format!("{name} fails its checksum")));
    }
    ensure!(
        size <= super::allowance(file.len()),
        "{name} expands to far more than the file's size"
    );
    let mut bytes = Vec::new();
    // Reading up to the end has the checksum verified.
    entry.take(size as u64 + 1).read_to_end(&mut bytes).map_err(|cause| damaged(&cause))?;
    ensure!(bytes.len() == size, "{name} is not of the size that the archive states");
    Ok(Some(Storage::owned(bytes)))
}

struct Binder<'a> {
    archive: &'a Archive,
    saved: &'a Saved,
    weights: &'a mut Weights,
    /// The layers whose weights were found under their own paths.
    visited: Vec<&'a Layer<'a>>,
}

impl<'a> Binder<'a> {
    /// `prefix` is empty or ends in a slash.
    fn visit(&mut self, layer: &'a Layer<'a>, prefix: &str) -> Result<()> {
        self.own_weights(layer, prefix).map_err(|error| error.at(&layer.path))?;
        // For each class, the number that its last layer with weights would have if none were shared.
        let (mut lasts, mut counts) = (BTreeMap::new(), BTreeMap::new());
        for child in layer.children.iter().filter(|child| !child.is_function) {
            let count = counts.entry(child.class).or_insert(0_usize);
            if has_weights(child) {
                lasts.insert(child.class, *count);
            }
            *count += 1;
        }
        counts.clear();
        for child in layer.children.iter().filter(|child| !child.is_function) {
            let count = counts.entry(child.class).or_insert(0);
            let path_at = |count: usize| match (child.role, count) {
                (Role::Attribute(name), _) => format!("{prefix}{name}"),
                (Role::Item(list), 0) => format!("{prefix}{list}/{}", snake_case(child.class)),
                (Role::Item(list), _) => {
                    format!("{prefix}{list}/{}_{count}", snake_case(child.class))
                }
            };
            // A shared layer is stored only where it is first met. Keras 3 leaves a gap in the
            // numbers for it, while Keras 2 closes the gap, so that the last number is missing.
            let closes_gaps = self.saved.generation == Generation::Keras2;
            let telling =
                lasts.get(child.class).filter(|_| closes_gaps).map_or(*count, |&last| last);
            if !self.saved.arrays.has_any_in(&path_at(telling)) && self.share(child)? {
                lasts.entry(child.class).and_modify(|last| *last = last.saturating_sub(1));
                *count += usize::from(!closes_gaps);
                continue;
            }
            self.visit(child, &(path_at(*count) + "/"))?;
            *count += 1;
        }
        if has_weights(layer) {
            self.visited.push(layer);
        }
        Ok(())
    }

    /// Gives a layer the weights of the same layer in another place, if there is one.
    fn share(&mut self, layer: &Layer) -> Result<bool> {
        let mut twins = self.visited.iter().filter(|other| other.looks_like(layer));
        let Some(twin) = twins.next() else { return Ok(false) };
        ensure!(
            twins.next().is_none(),
            "`{}` shares its weights with one of several layers of that name",
            layer.path
        );
        for (own, other) in layer.descendants().into_iter().zip(twin.descendants()) {
            self.weights[own.id] = self.weights[other.id].clone();
        }
        Ok(true)
    }

    fn own_weights(&mut self, layer: &Layer, prefix: &str) -> Result<()> {
        // This wrapper stores only what training needs, beside a second copy of the kernel.
        if layer.class == "SpectralNormalization" {
            return Ok(());
        }
        let (arrays, slots) = (&self.saved.arrays, slots(layer));
        for group in slots.chunk_by(|a, b| a.owner == b.owner) {
            let path = |index: usize| format!("{prefix}{}vars/{index}", group[0].owner);
            ensure!(
                !arrays.has(&path(group.len())),
                "a layer has more weights than its options explain"
            );
            for (index, slot) in group.iter().enumerate() {
                self.weights[layer.id].push((slot.key(), arrays.floats(&path(index))?));
            }
        }
        if layer.class.ends_with("Lookup")
            && let Some(text) = self.archive.entry(&format!("assets/{prefix}{VOCABULARY}"))?
        {
            let bytes = Constant::from_storage(DType::U8, &[text.len()], text);
            self.weights[layer.id].extend(bytes.map(|bytes| (VOCABULARY.into(), bytes)));
        }
        Ok(())
    }
}

fn has_weights(layer: &Layer) -> bool {
    !slots(layer).is_empty() || layer.children.iter().any(has_weights)
}

/// `Conv2DTranspose` gives `conv2d_transpose`, and `PReLU` gives `p_re_lu`.
fn snake_case(class: &str) -> String {
    let lower = |index: usize| class.as_bytes().get(index).is_some_and(u8::is_ascii_lowercase);
    let mut name = String::new();
    for (index, letter) in class.char_indices() {
        if index > 0 && letter.is_ascii_uppercase() && (lower(index - 1) || lower(index + 1)) {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
