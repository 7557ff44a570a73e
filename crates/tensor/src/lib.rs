//! Element types, tensors in memory, and constants that stay in their file until they are written.

mod constant;
mod dtype;
mod quantization;
mod storage;
mod tensor;
mod text;
mod view;

pub use constant::Constant;
pub use dtype::{DType, Element};
pub use quantization::Quantization;
pub use storage::Storage;
pub use tensor::Tensor;
pub use text::Text;

/// The sizes of a tensor whose every dimension is known.
pub type Extents = smallvec::SmallVec<[usize; 6]>;

/// The size of a tensor in bytes, or `None` if it is too large to address.
pub fn byte_len(dtype: DType, shape: &[usize]) -> Option<usize> {
    // Strides multiply the other sizes even where one is zero.
    let bytes = shape.iter().try_fold(dtype.width(), |len, &size| len.checked_mul(size.max(1)))?;
    isize::try_from(bytes).ok()?;
    Some(if shape.contains(&0) { 0 } else { bytes })
}
