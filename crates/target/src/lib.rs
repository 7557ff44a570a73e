//! What devices can run, as data, and the rewrites that make a model fit them.
//!
//! A `Device` is a table of kernels, read from one of the files in `devices/` or from a user's. A
//! [`Target`] lists the devices that a model may use. `fit` rewrites what one of them refuses,
//! `partition` decides where that pays, and `placement` says where each op then runs.

mod costs;
mod cpu;
mod device;
mod file;
mod fit;
mod hazards;
pub mod micro;
mod needs;
mod obstacle;
mod partition;
mod placement;
pub mod recurrent;
mod tensorflow;
mod xla;
mod xnnpack;

use std::fmt;
use std::str::FromStr;

use litesmith_ir::rewrite::Rule;
use litesmith_ir::{DType, Diagnostic, Graph, Module, Node, Op, Result, ensure, error};

use device::Device;
pub use device::Runtime;
pub use placement::{Placed, Placement};
use placement::{first_acceptor, first_taker};
pub use xla::{merging_dequantize, merging_quantize};

/// A release of LiteRT or TensorFlow Lite: a hundred times its major number, plus its minor one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u16);

/// The first release that runs a node, which only the writer of the file can tell.
pub type FirstRelease = fn(&Graph, Node) -> Option<u16>;

/// The devices that a model may use. An op runs on the first that takes it.
#[derive(Clone)]
pub struct Target {
    devices: Vec<Device>,
}

impl Target {
    /// LiteRT on a processor: XNNPACK, then the builtin kernels.
    pub fn cpu() -> Self {
        Self { devices: vec![cpu::DEVICE.clone()] }
    }

    /// Each name is that of a built-in device, or the path of a TOML file. None means the cpu.
    pub fn named(names: &[String]) -> Result<Self> {
        let devices = names.iter().map(|name| Device::named(name)).collect::<Result<Vec<_>>>()?;
        for (index, device) in devices.iter().enumerate() {
            let (name, earlier) = (&device.name, &devices[..index]);
            ensure!(earlier.iter().all(|other| other.name != *name), "{name} is listed twice");
            if let Some(other) = earlier.iter().find(|other| !other.runtime.hosts(device.runtime)) {
                return Err(error!("no runtime has both {} and {name}", other.name).help(format!(
                    "use `--target {},{}`",
                    other.name,
                    other.host().name
                )));
            }
            if let Some(host) = earlier.iter().find(|other| other.is_host()) {
                return Err(error!("{name} would get no op, as {} comes before it", host.name)
                    .help(format!("put {} last", host.name)));
            }
        }
        Ok(if devices.is_empty() { Self::cpu() } else { Self { devices } })
    }

    /// The same devices, under a runtime that may be as old as `oldest`.
    pub fn limited_to(mut self, oldest: Release, first_release: FirstRelease) -> Self {
        self.devices.iter_mut().for_each(|device| device.oldest = Some((oldest, first_release)));
        self
    }

    /// For a float graph that is about to be quantized: a kernel for integers counts as one for
    /// floats.
    pub fn before_quantizing(&self) -> Self {
        let expecting = |device: &Device| Device { expects_integers: true, ..device.clone() };
        Self { devices: self.devices.iter().map(expecting).collect() }
    }

    pub fn name(&self) -> String {
        Vec::from_iter(self.devices.iter().map(|device| device.name.as_str())).join(",")
    }

    pub fn runtime(&self) -> Runtime {
        self.devices[0].runtime
    }

    /// Whether a recent XNNPACK runs the model, rather than what another device leaves of it.
    pub fn uses_xnnpack(&self) -> bool {
        self.is_cpu() && self.devices[0].oldest.is_none()
    }

    /// Whether the only device is LiteRT's processor.
    pub fn is_cpu(&self) -> bool {
        self.devices[0].is_host() && self.runtime() == Runtime::Litert
    }

    /// Whether the preferred device has no kernel for floats.
    pub fn wants_integers(&self) -> bool {
        !self.devices[0].computes_floats()
    }

    /// Whether the op has a kernel for activations that are quantized to `dtype`.
    pub fn runs_quantized(&self, op: &Op, dtype: DType) -> bool {
        self.devices.iter().any(|device| device.runs_quantized(op, dtype))
    }

    /// Whether a kernel takes the node just as it stands.
    pub fn runs(&self, graph: &Graph, node: Node) -> bool {
        first_taker(&self.devices, graph, node).is_some()
    }

    /// The rules that fit a graph to the last device, which has to take whatever the others leave.
    pub fn fitting(&self) -> Vec<Rule<'_>> {
        let others = &self.devices[..self.devices.len() - 1];
        fit::rules(&self.devices, self.last(), move |graph, node| {
            first_taker(others, graph, node).is_none()
        })
    }

    /// The part of [`Self::fitting`] that only joins ops.
    pub fn fusing(&self) -> Vec<Rule<'_>> {
        fit::fusing(&self.devices)
    }

    /// Rewrites what the devices refuse into what they take, except for the ops that are `spared`.
    /// [`Self::check`] tells what is left.
    pub fn fit(&self, graph: &mut Graph, spared: &dyn Fn(&Op) -> bool) -> Result<()> {
        fit::bounded(self.fitting(), graph, spared).run(graph, &mut |_| ())?;
        for index in 0..self.devices.len() - 1 {
            partition::attract(graph, &self.devices[index..], spared)?;
            fit::bounded(self.fitting(), graph, spared).run(graph, &mut |_| ())?;
        }
        Ok(())
    }

    /// Reports, in one error, every op of the module that no device can run.
    pub fn check(&self, module: &Module) -> Result<()> {
        let (last, mut refusals, mut host_helps) =
            (self.last(), Vec::new(), !self.last().is_host());
        for function in &module.functions {
            refusals.extend(last.refused_state(function));
            function.graph.walk_written(&mut |graph, node| {
                let acceptor = first_acceptor(&self.devices, graph, node);
                if let Some(why) = acceptor.map_or(last, |index| &self.devices[index]).obstacle(graph, node) {
                    let refusal = why.describe(graph.op_of(node)).at(graph.origin_of(node));
                    refusals.push(refusal.help_if(acceptor.is_some(), "the device would accept the op and compute it wrongly; change the model, or use the cpu alone"));
                    host_helps &= acceptor.is_none() && last.host().obstacle(graph, node).is_none();
                }
            });
        }
        if refusals.is_empty() {
            return Ok(());
        }
        let (name, host) = (self.name(), &last.host().name);
        Err(Diagnostic::listing(format!("the {name} target cannot run this model"), &refusals)
            .help_if(
                host_helps,
                format!("use `--target {name},{host}` to leave these to the {host}"),
            ))
    }

    fn last(&self) -> &Device {
        self.devices.last().expect("a target has a device")
    }
}

impl FromStr for Release {
    type Err = Diagnostic;

    /// A patch number changes no operator, so it is dropped.
    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<u8>> = text.split('.').map(|part| part.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&([major @ 1..=9, minor @ ..100] | [major @ 1..=9, minor @ ..100, _])) => {
                Ok(Self(u16::from(major) * 100 + u16::from(minor)))
            }
            _ => Err(error!("expected a release of TensorFlow Lite, as in 2.14")),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 100, self.0 % 100)
    }
}
