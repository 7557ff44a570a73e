//! The elements of string tensors.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use bytemuck::{Pod, Zeroable};

/// A byte string, by its number in a table that lasts as long as the process. Elements of one size
/// let every kernel that only moves data serve strings too. Zero is the empty string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Text(u32);

struct Table {
    strings: Vec<Arc<[u8]>>,
    numbers: HashMap<Arc<[u8]>, Text>,
}

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(|| {
    let empty: Arc<[u8]> = Arc::default();
    Mutex::new(Table { strings: vec![empty.clone()], numbers: [(empty, Text(0))].into() })
});

impl Text {
    pub fn new(bytes: &[u8]) -> Self {
        let Table { strings, numbers } =
            &mut *TABLE.lock().expect("the table is never left half changed");
        *numbers.entry(bytes.into()).or_insert_with_key(|string| {
            strings.push(string.clone());
            Self(strings.len() as u32 - 1)
        })
    }

    pub fn bytes(self) -> Arc<[u8]> {
        TABLE.lock().expect("the table is never left half changed").strings[self.0 as usize].clone()
    }
}
