//! A file's subgraphs, operators and signatures, with every index checked.

use std::cell::RefCell;
use std::ops::Range;

use litesmith_ir::ops::{Form, Setting};
use litesmith_ir::{Diagnostic, MOST_NESTING, Result, Storage, ensure, error};
use rustc_hash::FxHashMap;

use super::flat::{Flatbuffer, Table, damaged};
use super::tensors::Tensor;
use crate::schema::builtins::*;
use crate::schema::{self, BRANCHES, Builtin, Layout, SECOND_UNION, tables};

pub(super) struct Model<'a> {
    pub file: &'a Storage,
    pub subgraphs: Vec<Subgraph<'a>>,
    pub signatures: Vec<Signature>,
    pub metadata: Vec<(String, Storage)>,
    /// Whether the file's writer tells scalars from tensors of unknown rank.
    pub states_ranks: bool,
    /// The values of packed buffers, a byte each, so that tensors which share one still do.
    pub unpacked: RefCell<FxHashMap<(Range<usize>, u8), Storage>>,
}

pub(super) struct Subgraph<'a> {
    pub tensors: Vec<Tensor<'a>>,
    pub inputs: Vec<usize>,
    /// The places of arguments that it has no input for.
    pub ignored: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<Operator>,
}

pub(super) struct Operator {
    pub builtin: Builtin,
    /// Without the options that name subgraphs, and without what depends on its tensors.
    pub form: Form,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    pub intermediates: Vec<usize>,
    /// The subgraphs that it calls.
    pub calls: Vec<usize>,
    /// Why it cannot be written again, which matters only if it is needed.
    pub obstacle: Option<Diagnostic>,
}

pub(super) struct Signature {
    pub key: String,
    pub subgraph: usize,
    /// Names and tensors.
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

pub(super) fn index(number: i64, count: usize, what: &str) -> Result<usize> {
    let index = usize::try_from(number).ok().filter(|&index| index < count);
    index.ok_or_else(|| damaged(format!("there is no {what} {number}")))
}

fn indices(table: Table, name: &str, tensors: usize) -> Result<Vec<usize>> {
    table.integers(name)?.into_iter().map(|number| index(number, tensors, "tensor")).collect()
}

fn optional_indices(table: Table, name: &str, tensors: usize) -> Result<Vec<Option<usize>>> {
    let tensor = |number| (number != -1).then(|| index(number, tensors, "tensor")).transpose();
    table.integers(name)?.into_iter().map(tensor).collect()
}

/// The bytes of a vector, or those after the flatbuffer that two numbers locate in a large file.
fn data(table: Table, [vector, offset, size]: [&str; 3], file: &Storage) -> Result<Range<usize>> {
    let (start, len) = (table.integer(offset)? as u64, table.integer(size)? as u64);
    if start <= 1 {
        return table.range(vector, 1);
    }
    let end = start.checked_add(len).filter(|&end| end <= file.len() as u64);
    Ok(start as usize..end.ok_or_else(|| damaged("it ends before its weights do"))? as usize)
}

impl<'a> Model<'a> {
    pub fn new(flatbuffer: &'a Flatbuffer<'a>, file: &'a Storage) -> Result<Self> {
        let root = flatbuffer.root(tables::Model)?;
        let version = root.integer("version")?;
        ensure!(version == schema::VERSION, "version {version} of the .tflite format is not known");
        let buffers = root.tables("buffers", tables::Buffer)?.into_iter();
        let buffers = buffers.map(|buffer| data(buffer, ["data", "offset", "size"], file));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let buffer = |table: Table| match table.integer("buffer")? {
            0 => Ok(0..0),
            number => index(number, buffers.len(), "buffer").map(|index| buffers[index].clone()),
        };

        let codes = root.tables("operator_codes", tables::OperatorCode)?;
        let graphs = root.tables("subgraphs", tables::SubGraph)?;
        let subgraph = |graph: &Table<'a>| {
            let tensors = graph.tables("tensors", tables::Tensor)?.into_iter().enumerate();
            let tensors = tensors.map(|(index, table)| Tensor::new(index, table, buffer(table)?));
            let tensors = tensors.collect::<Result<Vec<_>>>()?;
            let operators = graph.tables("operators", tables::Operator)?.into_iter();
            let operators = operators
                .map(|table| Operator::new(table, &codes, [tensors.len(), graphs.len()], file));
            let listed = optional_indices(*graph, "inputs", tensors.len())?;
            Ok(Subgraph {
                inputs: listed.iter().flatten().copied().collect(),
                ignored: (0..listed.len()).filter(|&place| listed[place].is_none()).collect(),
                outputs: indices(*graph, "outputs", tensors.len())?,
                operators: operators.collect::<Result<_>>()?,
                tensors,
            })
        };
        let subgraphs = graphs.iter().map(subgraph).collect::<Result<Vec<_>>>()?;
        index(0, subgraphs.len(), "subgraph")?;

        let signatures = root.tables("signature_defs", tables::SignatureDef)?.into_iter();
        let signatures = signatures.map(|table| Signature::new(table, &subgraphs));
        let metadata = root.tables("metadata", tables::Metadata)?.into_iter().map(|entry| {
            Ok((entry.text("name")?, file.part(buffer(entry)?).expect("checked when read")))
        });
        let mut tensors = subgraphs.iter().flat_map(|subgraph| &subgraph.tensors);
        let model = Self {
            file,
            signatures: signatures.collect::<Result<_>>()?,
            metadata: metadata.collect::<Result<_>>()?,
            states_ranks: tensors.any(|tensor| tensor.has_rank),
            subgraphs,
            unpacked: RefCell::default(),
        };
        let mut heights = vec![None; model.subgraphs.len()];
        (0..heights.len()).try_for_each(|graph| model.height(graph, 0, &mut heights).map(drop))?;
        Ok(model)
    }

    /// How deeply calls nest below a subgraph. A cycle ends at the limit too.
    fn height(&self, subgraph: usize, depth: usize, known: &mut [Option<usize>]) -> Result<usize> {
        ensure!(
            depth + known[subgraph].unwrap_or(0) <= MOST_NESTING,
            "subgraphs call themselves, or nest deeper than the limit of {MOST_NESTING}"
        );
        if let Some(height) = known[subgraph] {
            return Ok(height);
        }
        let mut height = 0;
        for &callee in self.subgraphs[subgraph].operators.iter().flat_map(|each| &each.calls) {
            height = height.max(1 + self.height(callee, depth + 1, known)?);
        }
        Ok(*known[subgraph].insert(height))
    }
}

impl Signature {
    fn new(table: Table, subgraphs: &[Subgraph]) -> Result<Self> {
        let subgraph = index(table.integer("subgraph_index")?, subgraphs.len(), "subgraph")?;
        let edge = |edge: Table| {
            let count = subgraphs[subgraph].tensors.len();
            Ok((edge.text("name")?, index(edge.integer("tensor_index")?, count, "tensor")?))
        };
        let edges = |name| -> Result<Vec<_>> {
            table.tables(name, tables::TensorMap)?.into_iter().map(edge).collect()
        };
        let key = table.text("signature_key")?;
        Ok(Self { key, subgraph, inputs: edges("inputs")?, outputs: edges("outputs")? })
    }
}

impl Operator {
    fn new(
        table: Table,
        codes: &[Table],
        [tensors, subgraphs]: [usize; 2],
        file: &Storage,
    ) -> Result<Self> {
        let code = codes[index(table.integer("opcode_index")?, codes.len(), "operator code")?];
        let number = code.integer("builtin_code")?.max(code.integer("deprecated_builtin_code")?);
        let builtin = Builtin(number as i32);
        let custom = ["custom_options", "large_custom_options_offset", "large_custom_options_size"];
        let mut form = Form {
            code: builtin.name(),
            custom_code: if builtin == CUSTOM { code.text("custom_code")? } else { String::new() },
            version: code.integer("version")?.max(1) as usize,
            custom_options: table.copy(data(table, custom, file)?)?,
            ..Form::default()
        };

        let (mut calls, mut obstacle) = (Vec::new(), None);
        for (name, first) in [("builtin_options", 0), ("builtin_options2", SECOND_UNION)] {
            let tag = table.integer(&format!("{name}_type"))? as u16;
            let layout = tables::ALL.iter().find(|layout| layout.tag == first + tag);
            let layout = layout.copied().unwrap_or(&Layout { name: "", tag: 0, fields: &[] });
            let Some(options) = (tag > 0).then(|| table.table(name, layout)).transpose()?.flatten()
            else {
                continue;
            };
            if options.has_unknown_fields() {
                let newer = error!("{} has options that this version does not know", form.name());
                obstacle = Some(newer.help("use a newer litesmith"));
            }
            if layout.fields.is_empty() {
                continue;
            }
            (form.table, form.options) = (layout.name.into(), options.settings()?);
            let names = layout.subgraph_options();
            let branches = form.options.get(BRANCHES).and_then(Setting::list).unwrap_or_default();
            calls = branches.iter().filter_map(Setting::integer).collect();
            names.iter().try_for_each(|name| options.integer(name).map(|call| calls.push(call)))?;
            form.options.0.retain(|(name, _)| name != BRANCHES && !names.contains(&name.as_str()));
        }
        Ok(Self {
            builtin,
            form,
            inputs: optional_indices(table, "inputs", tensors)?,
            outputs: indices(table, "outputs", tensors)?,
            intermediates: indices(table, "intermediates", tensors)?,
            calls: calls
                .into_iter()
                .map(|n| index(n, subgraphs, "subgraph"))
                .collect::<Result<_>>()?,
            obstacle,
        })
    }
}
