//! Portable artifacts: MLIR bytecode whose ops are those of VHLO, StableHLO's versioned dialect.

mod cursor;
mod entries;
mod read;
mod tables;
pub(super) mod vhlo;
mod write;

pub use read::parse;
pub use write::write;

const MAGIC: &[u8] = b"ML\xefR";

/// The newest version of the container.
const VERSION: u64 = 6;

mod section {
    pub const STRINGS: u8 = 0;
    pub const DIALECTS: u8 = 1;
    pub const ENTRIES: u8 = 2;
    pub const ENTRY_SIZES: u8 = 3;
    pub const OPERATIONS: u8 = 4;
    pub const PROPERTIES: u8 = 8;
}

/// The bits that say which parts an op has.
mod has {
    pub const ATTRIBUTES: u8 = 1;
    pub const RESULTS: u8 = 2;
    pub const OPERANDS: u8 = 4;
    pub const SUCCESSORS: u8 = 8;
    pub const REGIONS: u8 = 16;
    pub const USE_ORDERS: u8 = 32;
    pub const PROPERTIES: u8 = 64;
}

/// The first number of an attribute of MLIR's own dialect.
mod builtin {
    pub const DICTIONARY: u64 = 1;
    pub const STRING: u64 = 2;
    pub const INTEGER: u64 = 8;
    pub const CALL_SITE: u64 = 10;
    pub const FUSED_LOCATION: u64 = 12;
    pub const NAMED_LOCATION: u64 = 14;
    pub const UNKNOWN_LOCATION: u64 = 15;
}

pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}
