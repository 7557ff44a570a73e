//! Lookup tables that are filled from a vocabulary file.

use std::path::Path;

use litesmith_ir::{Constant, DType, Diagnostic, Result, Tensor, error};
use litesmith_tensor::Text;

use crate::proto::{NodeDef, damaged};
use crate::tensors;

const LINE_NUMBER: i64 = -1;
const WHOLE_LINE: i64 = -2;

/// The keys and the values that the node `filler` gives `table`.
pub fn from_text_file(path: &Path, table: &NodeDef, filler: &NodeDef) -> Result<[Constant; 2]> {
    let text = std::fs::read(path).map_err(|cause| Diagnostic::unreadable(path, cause))?;
    let attribute =
        |node: &NodeDef, name| node.attribute(name).map(Option::unwrap_or_default).map_err(damaged);
    let delimiter = attribute(filler, "delimiter")?.string.first().copied().unwrap_or(b'\t');
    let (offset, most) = (attribute(filler, "offset")?.int, attribute(filler, "vocab_size")?.int);
    let lines = text.strip_suffix(b"\n").unwrap_or(&text).split(|&byte| byte == b'\n');
    let lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let lines: Vec<&[u8]> = lines.take(if most > 0 { most as usize } else { usize::MAX }).collect();

    let column = |index, dtype| {
        let (index, dtype) =
            (attribute(filler, index)?.int, tensors::dtype(attribute(table, dtype)?.dtype)?);
        let field = |line: &&[u8]| match index {
            WHOLE_LINE => Some(line.to_vec()),
            _ => line.split(|&byte| byte == delimiter).nth(index as usize).map(<[u8]>::to_vec),
        };
        let column = match index {
            LINE_NUMBER => Some(Tensor::from_i64s(
                dtype,
                &[lines.len()],
                &Vec::from_iter((0..lines.len() as i64).map(|line| line.wrapping_add(offset))),
            )),
            _ => lines
                .iter()
                .map(field)
                .collect::<Option<Vec<_>>>()
                .and_then(|fields| parse(&fields, dtype)),
        };
        column
            .map(Constant::from)
            .ok_or_else(|| error!("{} lacks a column of {dtype} values", path.display()))
    };
    Ok([column("key_index", "key_dtype")?, column("value_index", "value_dtype")?])
}

fn parse(fields: &[Vec<u8>], dtype: DType) -> Option<Tensor> {
    fn numbers<T: std::str::FromStr>(fields: &[Vec<u8>]) -> Option<Vec<T>> {
        fields.iter().map(|field| std::str::from_utf8(field).ok()?.trim().parse().ok()).collect()
    }
    let shape = [fields.len()];
    Some(match dtype {
        DType::Str => {
            Tensor::new(&shape, &Vec::from_iter(fields.iter().map(|field| Text::new(field))))
        }
        DType::F32 => Tensor::new(&shape, &numbers::<f32>(fields)?),
        _ => Tensor::from_i64s(dtype, &shape, &numbers(fields)?),
    })
}
