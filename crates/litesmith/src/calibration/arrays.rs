//! `.npy` and `.npz` files. Uncompressed arrays stay in the mapped file.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use crc_fast::CrcAlgorithm;
use litesmith_ir::{Constant, DType, Storage, Tensor};
use npyz::{Endianness, NpyHeader, Order, TypeChar};
use zip::{CompressionMethod, ZipArchive};

use crate::{Diagnostic, Result};

pub(crate) struct Arrays {
    pub path: PathBuf,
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
        Ok(Self { path: path.into(), named })
    }
}

fn archive(file: &Storage) -> io::Result<Vec<(String, io::Result<Constant>)>> {
    let damaged = || io::Error::other("it is damaged or cut short");
    let mut archive = ZipArchive::new(Cursor::new(&file[..])).map_err(|_| damaged())?;
    let mut named = Vec::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let Some(name) = name.strip_suffix(".npy") else { continue };
        let bytes = match (entry.compression(), entry.data_start()) {
            (CompressionMethod::Stored, Some(start)) => {
                let bytes = file.part(start as usize..start.saturating_add(entry.size()) as usize);
                bytes
                    .filter(|bytes| bytes.checksum(CrcAlgorithm::Crc32IsoHdlc) == entry.crc32())
                    .ok_or_else(damaged)?
            }
            _ => {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                Storage::owned(bytes)
            }
        };
        named.push((name.into(), array(&bytes)));
    }
    Ok(named)
}

fn array(file: &Storage) -> io::Result<Constant> {
    let mut rest = &file[..];
    let header = NpyHeader::from_reader(&mut rest)?;
    let unsupported =
        || io::Error::other(format!("it holds {}, not plain numbers", header.dtype().descr()));
    let npyz::DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
    let family = match element.type_char() {
        TypeChar::Float => "f",
        TypeChar::Int => "i",
        TypeChar::Uint => "u",
        _ => "",
    };
    let named = DType::from_name(&format!("{family}{}", element.size_field().saturating_mul(8)));
    let dtype = named
        .or((element.type_char() == TypeChar::Bool).then_some(DType::Bool))
        .ok_or_else(unsupported)?;

    let mut shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let column_major = header.order() == Order::Fortran;
    if column_major {
        shape.reverse();
    }
    let values = file
        .part(file.len() - rest.len()..file.len())
        .and_then(|data| Constant::from_storage(dtype, &shape, data));
    let mut values = values.ok_or_else(|| {
        io::Error::other("its size is not that of its shape; it may be cut short")
    })?;
    if element.endianness() == Endianness::Big {
        let mut swapped: Tensor = values.to_tensor();
        swapped.bytes_mut().chunks_exact_mut(dtype.width()).for_each(<[u8]>::reverse);
        values = swapped.into();
    }
    Ok(if column_major {
        values.transposed(&Vec::from_iter((0..shape.len()).rev()))
    } else {
        values
    })
}
