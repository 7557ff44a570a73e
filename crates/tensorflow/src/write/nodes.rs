//! Makes the nodes of a function, with their names and the attributes that follow from their types.

use bytes::Bytes;
use litesmith_ir::{Constant, DType, Dim, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attributes::{Code, attributes, constant_attributes, entry, node, shape};
use super::signatures::signature;
use crate::proto::NodeDef;

/// An argument of the function, or an output of one of its nodes.
#[derive(Clone)]
pub struct Port {
    pub name: String,
    pub code: Code,
}

impl Port {
    /// The input that makes a node wait for the one that has this output.
    pub fn control(&self) -> String {
        format!("^{}", self.node())
    }

    pub fn node(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }
}

/// Hands out names that TensorFlow accepts, each once.
#[derive(Default)]
pub struct Names {
    taken: FxHashSet<String>,
    repeats: FxHashMap<String, usize>,
}

impl Names {
    pub fn fresh(&mut self, wish: &str) -> String {
        let allowed =
            |c: char| if c.is_ascii_alphanumeric() || "./-".contains(c) { c } else { '_' };
        let stem = wish.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        let stem: String =
            if stem.is_empty() { "unnamed" } else { stem }.chars().map(allowed).collect();
        let (mut name, repeats) = (stem.clone(), self.repeats.entry(stem.clone()).or_default());
        // Python's graphs do not tell names apart by their case.
        while !self.taken.insert(name.to_ascii_lowercase()) {
            *repeats += 1;
            name = format!("{stem}_{repeats}");
        }
        name
    }
}

#[derive(Default)]
pub struct Nodes {
    pub all: Vec<NodeDef>,
    /// The source's name for the layer that is being written.
    pub scope: String,
    names: Names,
    constants: FxHashMap<Constant, Port>,
}

impl Nodes {
    /// Returns the node's outputs, which have the types `results`.
    pub fn node(
        &mut self,
        op: &str,
        inputs: &[Port],
        mut attributes: Vec<Bytes>,
        results: &[Code],
    ) -> Vec<Port> {
        let signature = signature(op);
        let given = signature.input_types.split(' ').zip(inputs.iter().map(|input| input.code));
        let types = given.chain([signature.result_type].into_iter().zip(results.iter().copied()));
        attributes.extend(types.filter(|(name, _)| *name != "-").map(|(n, code)| entry(n, code)));
        let name = self.names.fresh(&format!("{}/{op}", self.scope));
        let inputs = inputs.iter().map(|input| input.name.clone()).collect();
        self.all.push(node(&name, op, inputs, attributes));
        let outputs = Vec::from_iter(signature.outputs.split(' '));
        let port = |(index, &code): (usize, &Code)| match outputs[..] {
            [list] => Port { name: format!("{name}:{list}:{index}"), code },
            _ => Port { name: format!("{name}:{}:0", outputs[index]), code },
        };
        results.iter().enumerate().map(port).collect()
    }

    pub fn typed(
        &mut self,
        op: &str,
        inputs: &[Port],
        attributes: Vec<Bytes>,
        result: impl Into<Code>,
    ) -> Port {
        self.node(op, inputs, attributes, &[result.into()]).remove(0)
    }

    /// A node whose one output has the type of its first input.
    pub fn with(&mut self, op: &str, inputs: &[Port], attributes: Vec<Bytes>) -> Port {
        self.typed(op, inputs, attributes, inputs[0].code)
    }

    /// Likewise, without attributes of its own.
    pub fn plain(&mut self, op: &str, inputs: &[Port]) -> Port {
        self.with(op, inputs, Vec::new())
    }

    /// Makes the latest node wait for those that have these outputs.
    pub fn after(&mut self, earlier: &[Port]) {
        let latest = self.all.last_mut().expect("a node has been made");
        latest.inputs.extend(earlier.iter().map(Port::control));
    }

    pub fn constant(&mut self, constant: &Constant) -> Port {
        if !self.constants.contains_key(constant) {
            let port = self.typed("Const", &[], constant_attributes(constant), constant.dtype());
            self.constants.insert(constant.clone(), port);
        }
        self.constants[constant].clone()
    }

    pub fn scalar(&mut self, dtype: DType, number: f64) -> Port {
        self.constant(&Tensor::from_f64s(dtype, &[], &[number]).into())
    }

    pub fn axis(&mut self, axis: usize) -> Port {
        self.scalar(DType::I32, axis as f64)
    }

    pub fn integers(&mut self, numbers: &[i64]) -> Port {
        self.constant(&Tensor::from_i64s(DType::I32, &[numbers.len()], numbers).into())
    }

    pub fn sizes(&mut self, sizes: &[usize]) -> Port {
        self.integers(&Vec::from_iter(sizes.iter().map(|&size| size as i64)))
    }

    pub fn cast(&mut self, input: Port, to: impl Into<Code>) -> Port {
        match to.into() {
            to if to == input.code => input,
            to => self.typed("Cast", &[input], Vec::new(), to),
        }
    }

    /// The same tensor, at no cost, but TensorFlow's optimizer matches no pattern across it. Some
    /// of its rewrites lack a guard, and they run whenever the model is loaded.
    pub fn shield(&mut self, input: Port, rank: usize) -> Port {
        self.with("EnsureShape", &[input], attributes![shape = shape(&vec![Dim::Unknown; rank])])
    }

    /// Divides by a constant that has no zeros. A plain division would be turned into a product with
    /// the reciprocal, whose error a rounding that follows can magnify to a whole step.
    pub fn divide_exactly(&mut self, dividend: Port, divisor: Port) -> Port {
        self.plain("DivNoNan", &[dividend, divisor])
    }

    pub fn reshape(&mut self, input: Port, sizes: &[i64]) -> Port {
        let sizes = self.integers(sizes);
        self.plain("Reshape", &[input, sizes])
    }

    pub fn clip(&mut self, input: Port, dtype: DType, bounds: [f64; 2]) -> Port {
        let [low, high] = bounds.map(|bound| self.scalar(dtype, bound));
        self.plain("ClipByValue", &[input, low, high])
    }

    pub fn concat(&mut self, mut parts: Vec<Port>, axis: usize) -> Port {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let count = parts.len();
        parts.push(self.axis(axis));
        self.with("ConcatV2", &parts, attributes![N = count])
    }

    pub fn gather(&mut self, input: Port, indices: Port, axis: usize, batch_axes: usize) -> Port {
        let axis = self.axis(axis);
        self.with("GatherV2", &[input, indices, axis], attributes![batch_dims = batch_axes])
    }

    pub fn shape(&mut self, input: Port, dtype: DType) -> Port {
        self.typed("Shape", &[input], Vec::new(), dtype)
    }
}
