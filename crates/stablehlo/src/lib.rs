//! Reads and writes StableHLO, without MLIR.

pub mod mlir;
mod write;

pub use write::File;
