//! The TOML file that describes a device.


use std::path::Path;
use std::sync::Arc;

use litesmith_ir::{DType, Op, Result, ensure, error, settings};
use serde::Deserialize;

use crate::costs::Costs;
use crate::device::{Device, Kernel, Kernels, Runtime};
use crate::needs::{Limit, Need};

const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: u32,
    name: String,
    #[serde(default)]
    runtime: Runtime,
    #[serde(default)]
    fixed_shapes: bool,
    most_rank: Option<usize>,
    #[serde(default)]
    operators: Vec<String>,
    #[serde(default)]
    costs: Costs,
    kernel: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
        #[serde(default)]
    unreliable: bool,
    ops: Vec<String>,
    #[serde(default)]
    types: Vec<String>,
    #[serde(default)]
    quantized: Vec<String>,
    #[serde(default)]
    least_rank: usize,
    most_rank: Option<usize>,
    most_inputs: Option<usize>,
    most_stride: Option<usize>,
    most_window: Option<usize>,
    most_channels: Option<usize>,
    #[serde(default)]
    needs: Vec<Need>,
}

impl Device {
    pub fn built_in(text: &str) -> Self {
        Self::parse(text).expect("the built-in files are tested")
    }

    pub fn read(path: &Path) -> Result<Self> {
        settings::read(path, Self::parse)
    }

    fn parse(text: &str) -> Result<Self> {
        let file: File = settings::parse(text)?;
        ensure!(file.version == VERSION, "this litesmith reads targets of version {VERSION}");
        let is_plain = |c: char| c.is_alphanumeric() || "-_ .".contains(c);
        ensure!(
            !file.name.is_empty() && file.name.chars().all(is_plain),
            "the name must be made of letters, digits, spaces, dots, `-` and `_`"
        );
        file.costs.check()?;
        let (mut kernels, mut unreliable) = (Kernels::new(), Kernels::new());
        for (row, number) in file.kernel.iter().zip(1..) {
            let in_row = |error: litesmith_ir::Diagnostic| error.context(format!("[[kernel]] number {number}"));
            let kernel = Arc::new(row.kernel(file.most_rank).map_err(in_row)?);
            let table = if row.unreliable { &mut unreliable } else { &mut kernels };
for name in &row.ops { table.entry(Op::known_name(name).map_err(in_row)?).or_default().push(kernel.clone());
            }
        }
        Ok(Self {
            name: file.name,
            runtime: file.runtime,
            kernels: kernels.into(),
unreliable: unreliable.into(),
            operators: file.operators,
            fixed_shapes: file.fixed_shapes,
            costs: file.costs,
            oldest: None,
            expects_integers: false,
            refused_form: |_, _| None,
            own_rules: Vec::new,
        })
    }
}

impl Row {
    fn kernel(&self, usual_most_rank: Option<usize>) -> Result<Kernel> {
        let most_rank = self.most_rank.or(usual_most_rank).unwrap_or(usize::MAX);
        ensure!(!(self.types.is_empty() && self.quantized.is_empty()), "it needs `types` or `quantized`");
        ensure!(self.least_rank <= most_rank.min(8), "`least_rank` is over 8 or over `most_rank`");
        let limits = [
            (Limit::Inputs, self.most_inputs),
            (Limit::Stride, self.most_stride),
            (Limit::Window, self.most_window),
            (Limit::Channels, self.most_channels),
        ];
        Ok(Kernel {
            types: types(&self.types)?,
            quantized: types(&self.quantized)?,
            least_rank: self.least_rank,
            most_rank,
            limits: limits.into_iter().filter_map(|(limit, most)| Some((limit, most?))).collect(),
            needs: self.needs.clone(),
        })
    }
}

fn types(names: &[String]) -> Result<Vec<DType>> {
    let named = |name: &String| {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name).ok_or_else(|| {
            let known = Vec::from_iter(DType::ALL.iter().map(|dtype| dtype.name()));
            error!("there is no type `{name}`").note(format!("the types are: any, {}", known.join(", ")))
        })
    };
    if names == ["any"] { Ok(DType::ALL.into()) } else { names.iter().map(named).collect() }
}

#[cfg(test)]
#[test]
fn the_built_in_files_parse() {
    for name in ["cpu", "gpu", "micro", "ethos-u"] {
        assert_eq!(Device::named(name).unwrap().name, name);
    }
    assert_eq!([crate::Target::xla().name(), crate::Target::tensorflow().name()], ["xla", "tensorflow"]);
}
