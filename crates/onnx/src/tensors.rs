//! Stored tensors as constants. Those in a type that we compute in are not copied.

use bytes::Bytes;
use litesmith_ir::{Constant, DType, Dim, Result, Storage, Tensor, Text, Type, ensure, error};

use crate::elements::Element;
use crate::external::Files;
use crate::proto::{Sparse, TensorDef};

fn checked_shape(dtype: DType, sizes: &[i64]) -> Result<Vec<usize>> {
    Type::new(dtype, sizes.iter().map(|&size| Dim::Fixed(size))).check()?;
    Ok(sizes.iter().map(|&size| size as usize).collect())
}

pub fn strings(shape: &[usize], texts: &[Bytes]) -> Constant {
    Constant::new(shape, &texts.iter().map(|text| Text::new(text)).collect::<Vec<_>>())
}

pub fn dense(files: &mut Files, def: &TensorDef) -> Result<Constant> {
    let element = Element(def.element);
    let (dtype, bits) = (element.stored()?, element.bits());
    let shape = checked_shape(dtype, &def.shape)?;
    let count: usize = shape.iter().product();
    if dtype == DType::Str {
        ensure!(def.texts.len() == count, "it has {} of {count} strings", def.texts.len());
        return Ok(strings(&shape, &def.texts));
    }
    let len = (count * bits).div_ceil(8);
    let bytes = stored_bytes(files, def, len)?;
    ensure!(bytes.len() == len, "it has {} bytes, but its shape needs {len}", bytes.len());
    let constant = |bytes| Constant::from_storage(dtype, &shape, bytes).expect("the size fits");
    Ok(match element {
        Element::HALF => constant(bytes).to_tensor().cast(DType::F32).into(),
        Element::BFLOAT => {
            let widened = bytes.as_chunks().0.iter().flat_map(|&[low, high]| [0, 0, low, high]);
            constant(Storage::owned(widened.collect::<Vec<u8>>()))
        }
        _ if bits < 8 => constant(Storage::owned(unpacked(&bytes, bits, dtype, count))),
        _ if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) => {
            constant(Storage::owned(bytes.iter().map(|&byte| byte.min(1)).collect::<Vec<u8>>()))
        }
        _ => constant(bytes),
    })
}

fn stored_bytes(files: &mut Files, def: &TensorDef, len: usize) -> Result<Storage> {
    if def.is_external {
        return files.external(&def.external, len);
    }
    if let Some(bytes) = [&def.raw, &def.floats, &def.doubles].iter().find(|b| !b.is_empty()) {
        return Ok(files.model.adopt((*bytes).clone()));
    }
    // Each number holds the bits of one element, or one byte of packed ones.
    let width = Element(def.element).bits().div_ceil(8);
    let numbers = def.small_numbers.iter().chain(&def.longs).chain(&def.unsigned);
    let bytes = numbers.flat_map(|number| number.to_le_bytes().into_iter().take(width));
    Ok(Storage::owned(bytes.collect::<Vec<u8>>()))
}

/// A byte for each of the narrow integers, which fill bytes from the lowest bit.
pub fn unpacked(bytes: &[u8], bits: usize, dtype: DType, count: usize) -> Vec<u8> {
    let spare = 8 - bits;
    let element = |index: usize| {
        let at_top = bytes[index * bits / 8] << (spare - index * bits % 8);
        if dtype == DType::I8 { (at_top as i8 >> spare) as u8 } else { at_top >> spare }
    };
    (0..count).map(element).collect()
}

pub fn sparse(files: &mut Files, def: &Sparse) -> Result<Constant> {
    let mut part = |part: &Option<TensorDef>| {
        let part = part.as_ref().ok_or_else(|| error!("its values or indices are missing"))?;
        dense(files, part).map(|constant| constant.to_tensor())
    };
    let (values, indices) = (part(&def.values)?, part(&def.indices)?);
    let (shape, width) = (checked_shape(values.dtype(), &def.shape)?, values.dtype().width());
    let count: usize = shape.iter().product();
    litesmith_ir::check_implied(values.dtype(), &shape, values.bytes().len())?;
    // An index is either flat, or a row of coordinates.
    let sizes = if indices.shape().len() == 1 { vec![count] } else { shape.clone() };
    ensure!(
        indices.dtype().is_index()
            && !sizes.is_empty()
            && indices.len() == values.len() * sizes.len(),
        "its indices do not fit its values"
    );
    let mut whole = Tensor::zeros(values.dtype(), &shape);
    for (place, value) in indices.to_i64s().chunks(sizes.len()).zip(values.bytes().chunks(width)) {
        let flat = place.iter().zip(&sizes).try_fold(0, |flat, (&at, &size)| {
            ensure!((0..size as i64).contains(&at), "its index {at} is out of range");
            Ok::<_, litesmith_ir::Diagnostic>(flat * size + at as usize)
        })?;
        whole.bytes_mut()[flat * width..][..width].copy_from_slice(value);
    }
    Ok(whole.into())
}
