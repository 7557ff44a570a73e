//! Writes a file's weights. Threads evaluate tiles of the constants' recipes and put each in its
//! place, so memory stays small and the bytes do not depend on the number of threads.

use std::io::{self, Seek, Write};
use std::ops::Range;

use litesmith_ir::tiled::{Sink, Unwritten, in_order};
use litesmith_ir::{Module, Result, error};
use litesmith_kernels::Pool;

use super::buffers::pack;
use super::encode::{Encoded, LENGTH_PREFIX, encode};
use super::micro::{MicroNeeds, smallest_model};
use super::model::{Model, Planner};

/// Small pieces are gathered into writes of about this many bytes.
const WRITE_BYTES: u64 = 128 * 1024;

/// A `.tflite` file, laid out but with its weights not yet computed.
pub struct File {
    encoded: Encoded,
    /// The archive of the files that follow the weights.
    archive: Vec<u8>,
    operators: usize,
    oldest_runtime: String,
    micro_needs: Option<MicroNeeds>,
    is_unguarded: bool,
}

/// A tile of one buffer. The first one brings the padding and the length before it.
struct Piece {
    buffer: usize,
    tile: Range<usize>,
    place: Range<u64>,
}

impl File {
    /// Every op of `module` must be one that LiteRT has an operator for.
    pub fn new(module: &Module, planner: Planner) -> Result<Self> {
        let (model, micro_needs) = match planner {
            Planner::Micro => smallest_model(module).map(|(model, needs)| (model, Some(needs)))?,
            _ => (Model { planner, ..Model::default() }.of(module)?, None),
        };
        let operators = model.subgraphs.iter().map(|subgraph| subgraph.operators.len()).sum();
        let encoded = encode(module, &model)?;
        let release = encoded.oldest_runtime;
        let archive = crate::files::write(&module.files, encoded.len)
            .map_err(|cause| error!("cannot append the model's files: {cause}"))?;
        Ok(Self {
            encoded,
            archive,
            operators,
            micro_needs,
            is_unguarded: model.is_unguarded,
            oldest_runtime: format!("{}.{}", release / 100, release % 100),
        })
    }

    pub fn byte_len(&self) -> u64 {
        self.encoded.len + self.archive.len() as u64
    }

    pub fn operator_count(&self) -> usize {
        self.operators
    }

    /// The first LiteRT or TensorFlow Lite release that has all of the file's operators.
    pub fn oldest_runtime(&self) -> &str {
        &self.oldest_runtime
    }

    /// The arena and the operators that a file for [`Planner::Micro`] needs.
    pub fn micro_needs(&self) -> Option<&MicroNeeds> {
        self.micro_needs.as_ref()
    }

    /// Whether LiteRT's builtin kernels could overwrite a tensor that is still needed. Only a file
    /// for [`Planner::Accelerator`] leaves that open.
    pub fn is_unguarded(&self) -> bool {
        self.is_unguarded
    }

    /// `wrote` is told the size of each write.
    pub fn write(
        &self,
        out: impl Write + Seek + Send,
        wrote: &(dyn Fn(u64) + Sync),
    ) -> io::Result<()> {
        let out = Sink::new(out, wrote);
        out.put(0, &self.encoded.header)?;
        out.put(self.encoded.len, &self.archive)?;
        let buffers = self.encoded.buffers.iter();
        let unwritten = Vec::from_iter(buffers.map(|(_, own)| Unwritten::new(&own.constant)));
        in_order(&self.batches(), |batch, (pool, staged)| {
            self.write_batch(batch, pool, staged, |at, bytes| out.put(at, bytes))?;
            batch.iter().for_each(|piece| unwritten[piece.buffer].done(piece.tile.clone()));
            Ok(())
        })
    }

    fn batches(&self) -> Vec<Vec<Piece>> {
        let (mut batches, mut end) = (Vec::<Vec<Piece>>::new(), self.encoded.header.len() as u64);
        for (buffer, (start, contents)) in self.encoded.buffers.iter().enumerate() {
            for tile in contents.tiles() {
                let place = end..start + contents.bytes_of(tile.end);
                end = place.end;
                let piece = Piece { buffer, tile, place };
                match batches.last_mut().filter(|batch| end - batch[0].place.start <= WRITE_BYTES) {
                    Some(batch) => batch.push(piece),
                    None => batches.push(vec![piece]),
                }
            }
        }
        batches
    }

    fn write_batch(
        &self,
        batch: &[Piece],
        pool: &mut Pool,
        staged: &mut Vec<u8>,
        put: impl Fn(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let first = batch[0].place.start;
        staged.clear();
        for Piece { buffer, tile, .. } in batch {
            let (start, contents) = &self.encoded.buffers[*buffer];
            if tile.start == 0 {
                staged.resize((start - LENGTH_PREFIX - first) as usize, 0);
                staged.extend((contents.byte_len() as u32).to_le_bytes());
            }
            // A large tile goes out from where it lies.
            let mut emit = |bytes: &[u8]| match bytes.len() as u64 > WRITE_BYTES {
                true => put(first + staged.len() as u64, bytes),
                false => staged.write_all(bytes),
            };
            contents.constant.with_bytes(tile.clone(), pool, |bytes| match contents.bits {
                None => emit(bytes),
                Some(2) => emit(&pack::<4>(bytes)),
                Some(_) => emit(&pack::<2>(bytes)),
            })?;
        }
        if staged.is_empty() { Ok(()) } else { put(first, staged) }
    }
}
