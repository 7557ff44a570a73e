//! Tensors that a checkpoint stores in pieces, to keep its shards small.

use litesmith_ir::{Constant, Result, Tensor, ensure};
use litesmith_kernels::Cpu;
use litesmith_kernels::strided::{Layout, copy};

use crate::proto::TensorSlice;

/// The key of one piece of the tensor `name`. Its encoding makes keys sort as their parts do.
pub fn key(name: &[u8], slice: &TensorSlice) -> Vec<u8> {
    let mut key = vec![0];
    for &byte in name {
        key.push(byte);
        key.extend(matches!(byte, 0 | 0xff).then_some(!byte));
    }
    key.extend([0, 1]);
    match slice.extents.len() as u8 {
        0 => key.push(0),
        rank => key.extend([1, rank]),
    }
    for number in
        slice.extents.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)])
    {
        // Seven bits a byte, after as many leading bits as there are bytes, inverted if negative.
        let len = (65 - (number ^ number >> 63).leading_zeros() as usize).div_ceil(7);
        let marker = ((1i128 << len) - 1) << (7 * len);
        key.extend_from_slice(&(i128::from(number) ^ marker).to_be_bytes()[16 - len..]);
    }
    key
}

pub fn assemble(shape: &[usize], pieces: &[(&TensorSlice, Constant)]) -> Result<Constant> {
    let (dtype, stored) =
        (pieces[0].1.dtype(), pieces.iter().map(|(_, piece)| piece.len()).sum::<usize>());
    ensure!(stored == shape.iter().product(), "its pieces do not cover it");
    let mut whole = Tensor::zeros(dtype, shape);
    for (slice, piece) in pieces {
        let starts: Vec<usize> = slice.extents.iter().map(|extent| extent.start as usize).collect();
        let inside = |axis: usize| starts[axis].saturating_add(piece.shape()[axis]) <= shape[axis];
        let alike =
            piece.dtype() == dtype && [starts.len(), piece.shape().len()] == [shape.len(); 2];
        ensure!(alike && (0..shape.len()).all(inside), "a piece does not fit into it");
        let to = starts
            .iter()
            .enumerate()
            .fold(Layout::dense(shape), |view, (axis, &at)| view.stepped(axis, at, 1));
        let (values, from) = (piece.to_tensor(), Layout::dense(piece.shape()));
        copy(
            Cpu::serial(),
            dtype.width(),
            piece.shape(),
            (values.bytes(), &from),
            (whole.bytes_mut(), &to),
        );
    }
    Ok(whole.into())
}
