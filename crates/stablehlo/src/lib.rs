//! Reads and writes StableHLO, without MLIR.

pub mod mlir;
