//! The bytes of NumPy's arrays.

use std::borrow::Cow;
use std::io::{self, Cursor, Write};

use litesmith_ir::{Constant, DType, Storage, Tensor, Text, Type};
use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// NumPy itself reads no longer header, unless it is told to trust the file.
const LONGEST_HEADER: usize = 10_000;

/// The parser of headers allocates whatever length is stated, and each level of brackets
/// multiplies its time. A plain array's header has two: the braces, and the shape's.
fn check_header(file: &[u8]) -> io::Result<()> {
    let header = match file.get(6..).unwrap_or_default() {
        [1, _, a, b, rest @ ..] => rest.get(..u16::from_le_bytes([*a, *b]).into()),
        [_, _, a, b, c, d, rest @ ..] => rest.get(..u32::from_le_bytes([*a, *b, *c, *d]) as usize),
        _ => None,
    };
    let header = header.filter(|header| header.len() <= LONGEST_HEADER);
    let header = header.ok_or_else(|| io::Error::other("its header is damaged or cut short"))?;
    let brackets = header.iter().filter(|byte| b"{[(".contains(byte)).count();
    if brackets > 2 { Err(unsupported("records".into())) } else { Ok(()) }
}

pub(super) fn array(file: &Storage) -> io::Result<Constant> {
    check_header(file)?;
    let mut rest = &file[..];
    let header = NpyHeader::from_reader(&mut rest)?;
    let unsupported = || unsupported(header.dtype().descr());
    let npyz::DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
    let mut shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let data = file.part(file.len() - rest.len()..file.len()).expect("the rest of the file");
    if header.order() == Order::C {
        return from_numpy(&element.to_string(), &shape, data);
    }
    shape.reverse();
    let reversed = Vec::from_iter((0..shape.len()).rev());
    Ok(from_numpy(&element.to_string(), &shape, data)?.transposed(&reversed))
}

fn unsupported(element: String) -> io::Error {
    io::Error::other(format!("it holds {element}, not plain numbers or strings"))
}

/// An array from its bytes in row-major order. `element` is NumPy's `dtype.str`, as in `<f4`.
pub fn from_numpy(element: &str, shape: &[usize], data: Storage) -> io::Result<Constant> {
    let unsupported = || unsupported(format!("'{element}'"));
    let element: TypeStr = element.parse().map_err(|_| unsupported())?;
    // An array without elements can state any other sizes.
    if shape.contains(&0) {
        let checked = Type::fixed(DType::F32, shape).check().ok();
        let sound = checked.filter(|()| shape.iter().all(|&size| i64::try_from(size).is_ok()));
        sound.ok_or_else(|| io::Error::other("it is empty, and its other sizes are too large"))?;
    }
    let family = match element.type_char() {
        TypeChar::Float => "f",
        TypeChar::Int => "i",
        TypeChar::Uint => "u",
        TypeChar::Complex => "c",
        _ => "",
    };
    let named = DType::from_name(&format!("{family}{}", element.size_field().saturating_mul(8)));
    let big_endian = element.endianness() == Endianness::Big;
    let values = match (element.type_char(), named) {
        (TypeChar::Bool, _) => Constant::from_storage(DType::Bool, shape, data),
        (TypeChar::ByteStr, _) => strings(&data, shape, element.size_field(), <[u8]>::to_vec),
        (TypeChar::UnicodeStr, _) if !big_endian => {
            strings(&data, shape, element.size_field().saturating_mul(4), utf8)
        }
        (_, Some(dtype)) if !big_endian => Constant::from_storage(dtype, shape, data),
        (_, Some(dtype)) if dtype != DType::C64 => {
            Constant::from_storage(dtype, shape, data).map(|values| {
                let mut swapped = values.to_tensor();
                swapped.bytes_mut().chunks_exact_mut(dtype.width()).for_each(<[u8]>::reverse);
                swapped.into()
            })
        }
        _ => return Err(unsupported()),
    };
    values.ok_or_else(|| io::Error::other("its size is not that of its shape; it may be cut short"))
}

/// Each string has `width` bytes, of which those after its end are zero.
fn strings(
    data: &[u8],
    shape: &[usize],
    width: u64,
    decode: fn(&[u8]) -> Vec<u8>,
) -> Option<Constant> {
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size))?;
    let text = |padded: &[u8]| {
        let bytes = decode(padded);
        Text::new(&bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)])
    };
    (width > 0 && width.checked_mul(count as u64)? == data.len() as u64)
        .then(|| Constant::new(shape, &Vec::from_iter(data.chunks(width as usize).map(text))))
}

fn utf8(code_points: &[u8]) -> Vec<u8> {
    let character =
        |&bytes| char::from_u32(u32::from_le_bytes(bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
    code_points.as_chunks().0.iter().map(character).collect::<String>().into_bytes()
}

pub(crate) fn npz_bytes(arrays: &[(String, Tensor)]) -> io::Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let stored =
        SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored).large_file(true);
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), stored)?;
        write_array(array, &mut archive)?;
    }
    Ok(archive.finish()?.into_inner())
}

/// NumPy's `dtype.str` for a tensor, and the bytes of that array.
pub fn to_numpy(array: &Tensor) -> (String, Cow<'_, [u8]>) {
    match array.dtype() {
        DType::Bool => ("|b1".into(), array.bytes().into()),
        DType::Str => {
            let strings: Vec<_> = array.values().iter().copied().map(Text::bytes).collect();
            let width = strings.iter().map(|string| string.len()).fold(1, usize::max);
            let pad = |string: &[u8]| [string, &vec![0; width - string.len()]].concat();
            (format!("|S{width}"), strings.iter().flat_map(|string| pad(string)).collect())
        }
        dtype => (format!("<{}{}", &dtype.name()[..1], dtype.width()), array.bytes().into()),
    }
}

fn write_array(array: &Tensor, out: &mut impl Write) -> io::Result<()> {
    let (element, bytes) = to_numpy(array);
    let shape: String = array.shape().iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr':'{element}','fortran_order':False,'shape':({shape})}}");
    // With the ten bytes before it, the header fills whole cache lines.
    let len = (header.len() + 11).next_multiple_of(64) - 10;
    out.write_all(b"\x93NUMPY\x01\x00")?;
    out.write_all(&(len as u16).to_le_bytes())?;
    writeln!(out, "{header:<0$}", len - 1)?;
    out.write_all(&bytes)
}
