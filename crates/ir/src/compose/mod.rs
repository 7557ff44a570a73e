//! Computations that are no op of their own, built from ops once for every reader and rule.

mod boxes;
mod control;
mod einsum;
mod fourier;
mod layers;
mod matrices;
mod resampling;
mod scatters;
mod sequences;
mod shapes;
mod subscripts;
mod windows;

pub use boxes::{Tap, just_above};
pub use control::{Step, branch, counted_loop, region, while_loop};
pub use fourier::Complex;
pub use resampling::{Filter, Resampling};
pub use shapes::inverse;
pub use subscripts::Subscript;
pub use windows::{Convolution, Edges};
