//! Which functions a file gives, and where each starts and ends.

use litesmith_ir::{DEFAULT_SIGNATURE, Result, Selection, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::model::{Model, Signature, Subgraph};

/// Names and tensors, in the order of their positions.
type Named = Vec<(String, usize)>;

pub(super) struct Edges {
    pub signatures: Vec<String>,
    pub subgraph: usize,
    pub inputs: Named,
    pub outputs: Named,
    /// The user chose the inputs or the outputs.
    pub is_cut: bool,
}

impl Edges {
    /// The first subgraph stays first, as applications call it without a signature.
    pub fn select(model: &Model, selection: &Selection) -> Result<Vec<Self>> {
        let mut all: Vec<&Signature> = model.signatures.iter().collect();
        let is_taken = all.iter().any(|signature| signature.key == DEFAULT_SIGNATURE);
        let key = if is_taken { "subgraph_0" } else { DEFAULT_SIGNATURE }.into();
        let unnamed = Signature { key, subgraph: 0, inputs: Vec::new(), outputs: Vec::new() };
        if all.iter().all(|signature| signature.subgraph != 0) {
            all.push(&unnamed);
        }
        all.sort_by_key(|signature| signature.subgraph);
        let keys: Vec<&str> = all.iter().map(|signature| signature.key.as_str()).collect();
        selection.check_signatures("a .tflite file", &keys)?;
        all.retain(|each| {
            selection.signatures.is_empty() || selection.signatures.contains(&each.key)
        });

        let mut functions: Vec<Self> = Vec::new();
        for Signature { key, subgraph, inputs, outputs } in all {
            let graph = &model.subgraphs[*subgraph];
            let (inputs, outputs) =
                (name(graph, &graph.inputs, inputs), name(graph, &graph.outputs, outputs));
            let same = |f: &&mut Self| {
                (f.subgraph, &f.inputs, &f.outputs) == (*subgraph, &inputs, &outputs)
            };
            match functions.last_mut().filter(same) {
                Some(function) => function.signatures.push(key.clone()),
                None => {
                    let signatures = vec![key.clone()];
                    functions.push(Self {
                        signatures,
                        subgraph: *subgraph,
                        inputs,
                        outputs,
                        is_cut: false,
                    });
                }
            }
        }
        if !selection.inputs.is_empty() || !selection.outputs.is_empty() {
            let [function] = &mut functions[..] else {
                return Err(error!("only one signature can be cut")
                    .help(format!("choose among {} with `--signature`", keys.join(", "))));
            };
            function.cut(&model.subgraphs[function.subgraph], selection)?;
        }
        let inputs = functions.iter().flat_map(|function| &function.inputs);
        selection
            .input_shapes
            .check_names(&Vec::from_iter(inputs.map(|(name, _)| name.as_str())))?;
        Ok(functions)
    }

    fn cut(&mut self, graph: &Subgraph, selection: &Selection) -> Result<()> {
        let find = |name: &String| {
            let edge = self.inputs.iter().chain(&self.outputs).find(|edge| edge.0 == *name);
            let named: Vec<usize> = match edge {
                Some(edge) => vec![edge.1],
                None => {
                    (0..graph.tensors.len()).filter(|&t| graph.tensors[t].name == *name).collect()
                }
            };
            ensure!(!named.is_empty(), "there is no tensor `{name}`");
            ensure!(named.len() == 1, "{} tensors are called `{name}`", named.len());
            Ok((name.clone(), named[0]))
        };
        let [inputs, outputs] = [&selection.inputs, &selection.outputs]
            .map(|names| names.iter().map(find).collect::<Result<Named>>());
        let (inputs, outputs) = (inputs?, outputs?);
        if !outputs.is_empty() {
            self.outputs = outputs;
        }
        let [starts, ends] = [&inputs, &self.outputs].map(tensors);
        let (_, needed) = graph.needs(&starts, &ends, true);
        self.inputs.retain(|(_, tensor)| needed[*tensor] && !starts.contains(tensor));
        if !inputs.is_empty() {
            if let Some((name, _)) = self.inputs.first() {
                return Err(
                    error!("the outputs also depend on `{name}`").help("add it to `--inputs`")
                );
            }
            self.inputs = inputs;
        }
        self.is_cut = true;
        Ok(())
    }
}

pub(super) fn tensors(edges: &Named) -> Vec<usize> {
    edges.iter().map(|(_, tensor)| *tensor).collect()
}

/// Gives each position the signature's name for it, or else its tensor's. What only the signature
/// lists comes last.
fn name(graph: &Subgraph, positions: &[usize], signature: &Named) -> Named {
    let mut unused: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for (entry, (_, tensor)) in signature.iter().enumerate().rev() {
        unused.entry(*tensor).or_default().push(entry);
    }
    let mut taken: FxHashSet<String> = signature.iter().map(|(name, _)| name.clone()).collect();
    let mut named = Named::new();
    for (position, &tensor) in positions.iter().enumerate() {
        if let Some(entry) = unused.get_mut(&tensor).and_then(Vec::pop) {
            named.push(signature[entry].clone());
            continue;
        }
        let mut name = graph.tensors[tensor].name.clone();
        while !taken.insert(name.clone()) {
            name += &format!("_{position}");
        }
        named.push((name, tensor));
    }
    let mut rest: Vec<usize> = unused.into_values().flatten().collect();
    rest.sort();
    named.extend(rest.into_iter().map(|entry| signature[entry].clone()));
    named
}
