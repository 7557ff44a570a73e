//! Finds each variable's value. Names cannot be trusted for this, as TensorFlow renames handles
//! freely, so we follow what loading the model does: the restore op assigns each variable an output
//! of `RestoreV2`, whose inputs list the checkpoint's keys.

use std::path::PathBuf;

use bytes::Bytes;
use litesmith_ir::{Constant, MOST_NESTING, Result, ensure, error};
use litesmith_kernels::strided::Layout;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::{Body, Library, Port};
use crate::checkpoint::Checkpoint;
use crate::proto::damaged;

/// A variable is known by its node in the main graph.
pub type VariableId = usize;

#[derive(Default)]
pub struct Variables {
    folder: PathBuf,
    /// Opened when a variable is first read: a model without any needs no checkpoint.
    checkpoint: Option<Checkpoint>,
    /// The checkpoint's key, and which part of that tensor.
    sources: FxHashMap<VariableId, (Bytes, Bytes)>,
    loaded: FxHashMap<VariableId, Constant>,
    /// Functions that have been traced, which bounds the work on a hostile file.
    traced: FxHashSet<String>,
}

/// What a value in the restore graph stands for.
#[derive(Clone)]
enum Traced {
    Variable(VariableId),
    Stored(Bytes, Bytes),
    Strings(Vec<Bytes>),
    Other,
}

pub fn is_variable(op: &str) -> bool {
    matches!(op, "VarHandleOp" | "VariableV2" | "Variable")
}

impl Variables {
    pub fn bind(
        folder: PathBuf,
        graph: &Body,
        library: &Library,
        restore_op: &str,
    ) -> Result<Self> {
        let mut variables = Self { folder, ..Self::default() };
        if !restore_op.is_empty() {
            variables.trace(
                graph,
                library,
                graph.port(restore_op)?.node().into_iter().collect(),
                &[],
                0,
            )?;
        }
        Ok(variables)
    }

    fn trace(
        &mut self,
        body: &Body,
        library: &Library,
        roots: Vec<usize>,
        arguments: &[Traced],
        depth: usize,
    ) -> Result<()> {
        ensure!(depth < MOST_NESTING, "functions nest over the limit of {MOST_NESTING}");
        let mut outputs: Vec<Vec<Traced>> = vec![Vec::new(); body.nodes.len()];
        for index in body.order(roots, |_| false)? {
            let (node, inputs) = (&body.nodes[index], &body.edges[index].data);
            let input = |place: usize| match inputs.get(place) {
                Some(&Port::Argument(argument)) => {
                    arguments.get(argument).unwrap_or(&Traced::Other)
                }
                Some(&Port::Output(node, output)) => {
                    outputs[node].get(output).unwrap_or(&Traced::Other)
                }
                None => &Traced::Other,
            };
            outputs[index] = match (node.op.as_str(), input(0), input(1), input(2)) {
                (op, ..) if is_variable(op) && depth == 0 => vec![Traced::Variable(index)],
                ("Const", ..) => {
                    let tensor =
                        node.attribute("value").map_err(damaged)?.and_then(|value| value.tensor);
                    vec![Traced::Strings(tensor.unwrap_or_default().strings)]
                }
                ("Identity", same, ..) => vec![same.clone()],
                ("RestoreV2", _, Traced::Strings(keys), Traced::Strings(parts)) => {
                    let parts = parts
                        .iter()
                        .cloned()
                        .chain(std::iter::repeat(parts.last().cloned().unwrap_or_default()));
                    keys.iter()
                        .zip(parts)
                        .map(|(key, part)| Traced::Stored(key.clone(), part))
                        .collect()
                }
                (
                    "Assign" | "AssignVariableOp",
                    Traced::Variable(variable),
                    Traced::Stored(key, part),
                    _,
                ) => {
                    self.sources.insert(*variable, (key.clone(), part.clone()));
                    continue;
                }
                _ => {
                    for name in library.callees(node)? {
                        if self.traced.insert(name.clone()) {
                            let (callee, passed) = (
                                library.get(&name)?,
                                (0..inputs.len()).map(|place| input(place).clone()),
                            );
                            let roots = callee
                                .results
                                .iter()
                                .filter_map(|port| port.node())
                                .chain(callee.targets.clone());
                            self.trace(
                                &callee,
                                library,
                                roots.collect(),
                                &passed.collect::<Vec<_>>(),
                                depth + 1,
                            )?;
                        }
                    }
                    continue;
                }
            };
        }
        Ok(())
    }

    /// The value that a variable has when the model is loaded, if the checkpoint gives it one.
    pub fn initial(&mut self, variable: VariableId) -> Result<Option<Constant>> {
        if let Some(constant) = self.loaded.get(&variable) {
            return Ok(Some(constant.clone()));
        }
        let Some((key, part)) = self.sources.get(&variable) else { return Ok(None) };
        let checkpoint = match &mut self.checkpoint {
            Some(checkpoint) => checkpoint,
            unopened => unopened.insert(Checkpoint::open(&self.folder)?),
        };
        let (whole, part) = (checkpoint.get(key)?, String::from_utf8_lossy(part));
        let constant =
            partition(whole, &part).ok_or_else(|| error!("a variable has no part `{part}`"))?;
        self.loaded.insert(variable, constant.clone());
        Ok(Some(constant))
    }

    pub fn verify(&self) -> Result<()> {
        self.checkpoint.as_ref().map_or(Ok(()), Checkpoint::verify)
    }
}

/// The part that a specification such as `10 4 5,5:-` names: after the whole shape, a start and a
/// length for each axis, or a dash for all of it.
fn partition(whole: Constant, specification: &str) -> Option<Constant> {
    let Some((_, extents)) = specification.rsplit_once(' ') else { return Some(whole) };
    let extent = |(text, &size): (&str, &usize)| match text.split_once(',') {
        Some((start, length)) => {
            let (start, length): (usize, usize) = (start.parse().ok()?, length.parse().ok()?);
            (start.checked_add(length)? <= size).then_some((start, length))
        }
        None => Some((0, size)),
    };
    let (starts, shape): (Vec<_>, Vec<_>) =
        extents.split(':').zip(whole.shape()).map(extent).collect::<Option<_>>()?;
    let view = |layout: Layout| {
        starts.iter().enumerate().fold(layout, |view, (axis, &at)| view.stepped(axis, at, 1))
    };
    (shape.len() == whole.shape().len()).then(|| whole.strided(&shape, view))
}
