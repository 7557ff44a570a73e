//! Where a function of the model starts and ends.

use litesmith_ir::{Result, error};

use crate::Selection;
use crate::body::{Body, Port};
use crate::proto::{Shape, damaged};
use crate::tensors;

/// An input or an output.
#[derive(Clone)]
pub struct Edge {
    pub name: String,
    pub port: Port,
    pub dtype: i32,
    pub shape: Option<Shape>,
}

pub struct Interface {
    pub signatures: Vec<String>,
    pub inputs: Vec<Edge>,
    pub outputs: Vec<Edge>,
}

impl Interface {
    /// Whether callers would see the same inputs and outputs.
    pub fn looks_like(&self, other: &Self) -> bool {
        let seen = |edges: &[Edge]| {
            Vec::from_iter(
                edges.iter().map(|edge| (edge.name.clone(), edge.dtype, edge.shape.clone())),
            )
        };
        (seen(&self.inputs), seen(&self.outputs)) == (seen(&other.inputs), seen(&other.outputs))
    }

    /// Moves the ends to the tensors that the user names: some of the present ends, or any in the graph.
    pub fn cut(&mut self, graph: &Body, selection: &Selection) -> Result<()> {
        for (edges, wanted) in
            [(&mut self.inputs, &selection.inputs), (&mut self.outputs, &selection.outputs)]
        {
            let find = |name: &String| match edges.iter().find(|edge| edge.name == *name) {
                Some(edge) => Ok(edge.clone()),
                None => Edge::named(graph, name).map_err(|error| {
                    let names: Vec<&str> = edges.iter().map(|edge| edge.name.as_str()).collect();
                    error.note(format!("without that option, it would be: {}", names.join(", ")))
                }),
            };
            if !wanted.is_empty() {
                *edges = wanted.iter().map(find).collect::<Result<_>>()?;
            }
        }
        Ok(())
    }
}

impl Edge {
    /// A tensor of the graph, with as much of its type as its node states.
    pub fn named(graph: &Body, name: &str) -> Result<Self> {
        let port = graph.port(name)?;
        let Port::Output(node, output) = port else { return Err(error!("`{name}` is no node")) };
        let node = &graph.nodes[node];
        let attribute = |name: &str| node.attribute(name).map_err(damaged);
        let mut stated = None;
        for name in ["DstT", "out_type", "output_type", "dtype", "Tparams", "T"] {
            stated = stated.or(attribute(name)?.map(|attribute| attribute.dtype));
        }
        let compares = ["Equal", "NotEqual", "Less", "Greater", "Logical", "Is", "All", "Any"]
            .iter()
            .any(|family| node.op.starts_with(family));
        let recorded = attribute("_output_shapes")?
            .and_then(|shapes| shapes.list?.shapes.get(output).cloned());
        let declared = attribute("shape")?
            .and_then(|attribute| attribute.shape)
            .filter(|shape| !shape.unknown_rank);
        Ok(Self {
            name: name.strip_suffix(":0").unwrap_or(name).into(),
            port,
            dtype: if compares { tensors::BOOL } else { stated.unwrap_or(tensors::FLOAT) },
            shape: declared.or(recorded),
        })
    }
}
