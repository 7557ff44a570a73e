//! Where each op of a module runs, and how long a call takes.

use std::collections::HashSet;

use litesmith_ir::{Diagnostic, Graph, Module, Node, Origin, error};

use crate::Target;
use crate::device::Device;

#[derive(Debug)]
pub struct Placed {
    pub op: &'static str,
    pub origin: Origin,
    /// None if not even the processor runs it.
    pub device: Option<String>,
    /// Each device that comes before that one, and why it does not take the op.
    pub passed_over: Vec<(String, Diagnostic)>,
    /// Why the device may compute the op wrongly, though it takes it.
    pub doubt: Option<Diagnostic>,
    pub nanoseconds: f64,
}

#[derive(Debug, Default)]
pub struct Placement {
    /// In the order in which they run. A loop's body counts once.
    pub ops: Vec<Placed>,
    /// How often control passes from one device to another, once a call has started.
    pub handovers: usize,
    /// For one call of every signature, with transfers.
    pub nanoseconds: f64,
    /// Whether every cost that went into the time was measured.
    pub measured: bool,
    /// Whether any came from a device other than the runtime's own processor.
    beyond_host: bool,
}

impl Target {
    /// What no listed device takes falls to the processor, as it would in the runtime.
    pub fn place(&self, module: &Module) -> Placement {
        let mut devices = self.devices.clone();
        if !self.last().is_host() {
            devices.push(Device { oldest: self.last().oldest, ..self.last().host().clone() });
        }
        let mut placement = Placement { measured: true, ..Placement::default() };
        for function in &module.functions {
            placement.add(&function.graph, &devices);
        }
        placement
    }
}

/// The index of the first device that takes the node.
pub(crate) fn first_taker(devices: &[Device], graph: &Graph, node: Node) -> Option<usize> {
    devices.iter().position(|device| device.obstacle(graph, node).is_none())
}

/// The same, but as the runtime decides it, which does not know what a device gets wrong.
pub(crate) fn first_acceptor(devices: &[Device], graph: &Graph, node: Node) -> Option<usize> {
    devices.iter().position(|device| {
        device.obstacle(graph, node).is_none() || device.is_misled_by(graph, node)
    })
}

impl Placed {
    pub fn device_name(&self) -> &str {
        self.device.as_deref().unwrap_or("nothing")
    }
}

impl Placement {
    /// Has a note for each reason why a device passes ops over.
    pub fn fallbacks(&self) -> Diagnostic {
        let mut all = Vec::new();
        for Placed { passed_over, origin, .. } in &self.ops {
            let each = |(device, why): &(_, Diagnostic)| error!("{device} has {}", why.message());
            all.extend(passed_over.iter().map(|reason| each(reason).at(origin)));
        }
        Diagnostic::listing("some ops fall back", &all)
    }

    /// Likewise for each reason why a device may compute ops wrongly.
    pub fn doubts(&self) -> Diagnostic {
        let doubt = |placed: &Placed| {
            let (device, why) = (placed.device_name(), placed.doubt.as_ref()?.message());
            Some(error!("{device} may give wrong numbers, as it has {why}").at(&placed.origin))
        };
        let all = Vec::from_iter(self.ops.iter().filter_map(doubt));
        Diagnostic::listing("some ops may be wrong", &all)
    }

    /// What the time rests on.
    pub fn basis(&self) -> &'static str {
        match (self.measured, self.beyond_host) {
            (false, _) => "estimated costs",
            (true, false) => "costs measured on one x86 core",
            (true, true) => "measured costs",
        }
    }

    fn add(&mut self, graph: &Graph, devices: &[Device]) {
        let host = devices.len() - 1;
        // For each value: the device that holds it, and how many handovers must come before it.
        let mut homes = vec![(host, 0); graph.value_count()];
        let (mut moved, mut longest, mut used) = (HashSet::new(), 0, HashSet::new());
        for node in graph.schedule() {
            let (op, taker) = (graph.op_of(node), first_acceptor(devices, graph, node));
            let index = taker.unwrap_or(host);
            let (costs, mut handovers) = (&devices[index].costs, 0);
            for operand in op.operands().into_iter().filter(|&x| graph.constant(x).is_none()) {
                let (home, before) = homes[operand.index()];
                let crosses = home != index && graph.producer(operand).is_some();
                handovers = handovers.max(before + usize::from(crosses));
                if home != index && moved.insert((operand, index)) {
                    self.nanoseconds += costs.of_transfer(graph, operand)
                        + devices[home].costs.of_transfer(graph, operand);
                }
            }
            graph
                .results(node)
                .iter()
                .for_each(|result| homes[result.index()] = (index, handovers));
            longest = longest.max(handovers);
            used.insert(index);
            let why_not = |device: &Device| {
                Some((device.name.clone(), device.obstacle(graph, node)?.describe(op)))
            };
            let placed = Placed {
                op: op.name(),
                origin: graph.origin_of(node).clone(),
                device: taker.map(|index| devices[index].name.clone()),
                passed_over: devices[..taker.unwrap_or(devices.len())]
                    .iter()
                    .filter_map(why_not)
                    .collect(),
                doubt: taker.and_then(|index| why_not(&devices[index])).map(|(_, why)| why),
                nanoseconds: costs.of_node(graph, node),
            };
            self.nanoseconds += placed.nanoseconds;
            self.measured &= costs.measured;
            self.beyond_host |= !devices[index].is_host();
            self.ops.push(placed);
            op.written_regions().iter().for_each(|region| self.add(region, devices));
        }
        for &output in graph.outputs() {
            self.nanoseconds += devices[homes[output.index()].0].costs.of_transfer(graph, output);
        }
        let slowest = used.iter().map(|&index| devices[index].costs.handover).fold(0.0, f64::max);
        self.nanoseconds += slowest * (longest + 2) as f64;
        self.handovers += longest;
    }
}
