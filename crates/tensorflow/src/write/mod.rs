//! Writes a SavedModel that TensorFlow loads and serves.
//!
//! Each function of the module, and each region, becomes a function of the graph's library.
//! `function` walks it, and `lower`, `layout`, `layers` and `grids` turn its ops into `nodes`, by
//! the tables in `kinds`, `signatures` and `fusion`. Large constants, state and lookup tables are
//! `resources`, which functions get as arguments. `model` adds the main graph that calls the
//! functions and restores the variables, and `checkpoint` streams their values to disk.

mod attributes;
mod checkpoint;
mod function;
mod fusion;
mod grids;
mod kinds;
mod layers;
mod layout;
mod lower;
mod model;
mod nodes;
mod resources;
mod signatures;

pub use model::SavedModel;
