//! Computations that are no op of their own, built from ops once for every reader and rule.

mod einsum;
mod layers;
mod shapes;
mod subscripts;
mod windows;

pub use shapes::inverse;
pub use subscripts::Subscript;
pub use windows::{Convolution, Edges};
