//! Recognises signatures that wrap the same call, as Keras's `serve` and `serving_default` do, so
//! that the model behind them is read once.

use litesmith_ir::MOST_NESTING;

use crate::body::{Body, Port};
use crate::interface::Edge;
use crate::library::{Callee, Library};

/// What a signature comes down to once its wrappers are taken off.
#[derive(PartialEq)]
pub struct Core {
    function: String,
    arguments: Vec<Argument>,
    /// Which of the function's results are the signature's outputs.
    results: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Argument {
    Input(usize),
    /// A variable or a constant of the main graph.
    Shared(Port),
}

/// `None` unless the signature is nothing but a call.
pub fn core(graph: &Body, library: &Library, inputs: &[Edge], outputs: &[Edge]) -> Option<Core> {
    let argument = |port: Port| match inputs.iter().position(|input| input.port == port) {
        Some(index) => Some(Argument::Input(index)),
        None => graph.edges[port.node()?].data.is_empty().then_some(Argument::Shared(port)),
    };
    let mut core =
        sole_call(graph, library, outputs.iter().map(|output| Some(output.port)), argument)?;
    for _ in 0..MOST_NESTING {
        let body = library.get(&core.function).ok()?;
        let mut working =
            body.nodes.iter().filter(|node| !matches!(node.op.as_str(), "Identity" | "NoOp"));
        let argument = |port| {
            if let Port::Argument(index) = port { core.arguments.get(index).copied() } else { None }
        };
        let results = core.results.iter().map(|&result| body.whole.results.get(result).copied());
        match working
            .nth(1)
            .is_none()
            .then(|| sole_call(&body, library, results, argument))
            .flatten()
        {
            Some(inner) => core = inner,
            None => break,
        }
    }
    Some(core)
}

/// The one call that all `ports` are results of, directly or through an `Identity`.
fn sole_call(
    body: &Body,
    library: &Library,
    ports: impl Iterator<Item = Option<Port>>,
    argument: impl Fn(Port) -> Option<Argument>,
) -> Option<Core> {
    let (mut call, mut results) = (None, Vec::new());
    for port in ports {
        let edges = &body.edges[port?.node()?];
        // In the main graph a control edge could add an effect. A wrapper has no node that could.
        let skips = body.nodes[port?.node()?].op == "Identity" && !body.whole.arguments.is_empty();
        let Port::Output(node, result) = (if skips { *edges.data.first()? } else { port? }) else {
            return None;
        };
        (*call.get_or_insert(node) == node).then(|| results.push(result))?;
    }
    let (node, edges) = (&body.nodes[call?], &body.edges[call?]);
    let is_call = node.op.ends_with("PartitionedCall") && edges.control.is_empty();
    let Callee::Function(function) =
        library.callees(body, call?).ok()?.pop().filter(|_| is_call)?
    else {
        return None;
    };
    Some(Core {
        function,
        arguments: edges.data.iter().map(|&port| argument(port)).collect::<Option<_>>()?,
        results,
    })
}
