//! `.npy` and `.npz` files. Arrays stay in mapped files, so that memory does not grow with them.

use std::io::{self, Cursor};
use std::path::Path;

use crc_fast::CrcAlgorithm;
use litesmith_ir::{Constant, Function, Storage, Type, error};
use zip::{CompressionMethod, ZipArchive};

use super::npy::array;
use crate::{Batch, Data, Diagnostic, Result};

pub(crate) struct Arrays {
    /// The file or the batch, for errors.
    pub place: String,
    /// An array that cannot be read is an error only if an input needs it.
    pub named: Vec<(String, io::Result<Constant>)>,
}

impl Arrays {
    pub fn open(path: &Path) -> Result<Self> {
        let read = |file: Storage| match &file[..] {
            [b'P', b'K', ..] => archive(&file),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
                Ok(vec![(String::new(), Ok(array(&file)?))])
            }
            [] => Err(io::Error::other("the file is empty")),
            _ => Err(io::Error::other("it is neither an .npz nor an .npy file")),
        };
        let named = Storage::map(path)
            .and_then(read)
            .map_err(|cause| Diagnostic::unreadable(path, cause))?;
        Ok(Self { place: path.display().to_string(), named })
    }

    /// Arrays without names take those of the function's inputs.
    pub fn of_batch(batch: Batch, function: &Function, place: String) -> Result<Self> {
        let Batch { names, arrays, .. } = batch;
        let names = if names.is_empty() { function.input_names.clone() } else { names };
        if names.len() != arrays.len() {
            return Err(error!("there are {} arrays for {} inputs", arrays.len(), names.len())
                .at(place)
                .note(format!("the inputs are: {}", names.join(", "))));
        }
        Ok(Self { place, named: names.into_iter().zip(arrays.into_iter().map(Ok)).collect() })
    }

    /// Whether each input has an open axis before others, along which all arrays are equally long.
    pub fn are_batches_for(&self, function: &Function) -> bool {
        let has_batch = |ty: &Type| ty.rank() > 1 && ty.shape[0].fixed().is_none();
        let arrays = self.named.iter().filter_map(|(_, array)| array.as_ref().ok());
        let lengths = Vec::from_iter(arrays.map(|array| array.shape().first()));
        function.inputs().all(|(_, ty)| has_batch(ty))
            && lengths.windows(2).all(|two| two[0] == two[1])
    }

    /// The arrays of `data`, which must be a single file or batch.
    pub fn only(data: &Data, function: &Function) -> Result<Self> {
        match data {
            Data::Path(path) => Self::open(path),
            Data::Rows(batch) => Self::of_batch(batch.clone(), function, "the data".into()),
            Data::Calls(_) => Err(error!("one array is needed for each input, not a stream")),
        }
    }
}

fn archive(file: &Storage) -> io::Result<Vec<(String, io::Result<Constant>)>> {
    let damaged = || io::Error::other("it is damaged or cut short");
    let mut archive = ZipArchive::new(Cursor::new(&file[..])).map_err(|_| damaged())?;
    let (mut named, mut room) = (Vec::new(), file.len() as u64);
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        // Only entries that share their bytes could grow beyond deflate's factor of 1,032.
        room = room.checked_sub(entry.compressed_size()).ok_or_else(damaged)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let Some(name) = name.strip_suffix(".npy") else { continue };
        let bytes = match (entry.compression(), entry.data_start()) {
            (CompressionMethod::Stored, Some(start)) => {
                let bytes = file
                    .part(start as usize..start.saturating_add(entry.compressed_size()) as usize);
                bytes
                    .filter(|bytes| bytes.checksum(CrcAlgorithm::Crc32IsoHdlc) == entry.crc32())
                    .ok_or_else(damaged)?
            }
            _ => {
                let mut unpacked = tempfile::tempfile()?;
                io::copy(&mut entry, &mut unpacked)?;
                Storage::map_open(&unpacked)?
            }
        };
        named.push((name.into(), array(&bytes)));
    }
    Ok(named)
}
