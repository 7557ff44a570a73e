//! What lives outside the functions: the model's state, its large constants and its tables.

use litesmith_ir::{Constant, DType, Module};
use rustc_hash::FxHashMap;

use super::nodes::Names;

/// A constant that is rearranged only as it is written. Rounded weights must be computed whole for
/// that, and this way only a few of them are in memory at once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Stored {
    constant: Constant,
    order: Vec<usize>,
    /// Each byte holds two signed values of four bits: the low one from the first half of the
    /// last axis, and the high one from the second half.
    packed: bool,
}

impl Stored {
    pub fn new(constant: &Constant) -> Self {
        Self::transposed(constant, &Vec::from_iter(0..constant.shape().len()))
    }

    pub fn transposed(constant: &Constant, order: &[usize]) -> Self {
        Self { constant: constant.clone(), order: order.into(), packed: false }
    }

    pub fn packed(self) -> Self {
        Self { packed: true, ..self }
    }

    pub fn dtype(&self) -> DType {
        self.constant.dtype()
    }

    pub fn shape(&self) -> Vec<usize> {
        let mut shape = Vec::from_iter(self.order.iter().map(|&axis| self.constant.shape()[axis]));
        shape.last_mut().into_iter().for_each(|row| *row >>= u8::from(self.packed));
        shape
    }

    pub fn byte_len(&self) -> usize {
        self.constant.byte_len() >> u8::from(self.packed)
    }

    pub fn contents(&self) -> Constant {
        let whole = match self.order.is_sorted() {
            true => self.constant.clone(),
            false => self.constant.transposed(&self.order),
        };
        let Some(&row) = whole.shape().last().filter(|_| self.packed) else { return whole };
        let (values, mut bytes) = (whole.to_tensor(), Vec::with_capacity(self.byte_len()));
        for (low, high) in values.values::<i8>().chunks(row).map(|all| all.split_at(row / 2)) {
            bytes.extend(low.iter().zip(high).map(|(low, high)| low & 15 | high << 4));
        }
        Constant::new(&self.shape(), &bytes)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Contents {
    Variable(Stored),
    /// From each of these keys to its index.
    Table(Constant),
}

pub struct Resource {
    /// Of its node in the main graph, and in the checkpoint.
    pub name: String,
    pub contents: Contents,
}

/// The module's own variables come first, so they keep their indices.
#[derive(Default)]
pub struct Resources {
    pub all: Vec<Resource>,
    /// For every node of the main graph.
    pub names: Names,
    read_only: FxHashMap<Contents, usize>,
}

impl Resources {
    pub fn new(module: &Module) -> Self {
        let mut resources = Self::default();
        for variable in &module.variables {
            resources.add(&variable.name, Contents::Variable(Stored::new(&variable.initial)));
        }
        resources
    }

    /// The index of a resource that nothing writes, and that all its readers therefore share.
    pub fn shared(&mut self, name: &str, contents: Contents) -> usize {
        if !self.read_only.contains_key(&contents) {
            self.read_only.insert(contents.clone(), self.all.len());
            self.add(name, contents.clone());
        }
        self.read_only[&contents]
    }

    fn add(&mut self, name: &str, contents: Contents) {
        self.all.push(Resource { name: self.names.fresh(name), contents });
    }
}
