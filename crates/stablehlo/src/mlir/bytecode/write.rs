//! Writes a portable artifact of the first stable version, which all later consumers read.

use litesmith_ir::{Result, bail};

use super::tables::{BUILTIN, DIALECTS, Entry, Table, Tables, VHLO, counted, encoded};
use super::{MAGIC, VERSION, has, section, vhlo};
use crate::mlir::{Attribute, Attributes, Block, Contents, Function, Id, Operation, Program};

const PRODUCER: &[u8] = b"StableHLO_v1.0.0\0";

struct Writer<'a> {
    program: &'a Program,
    tables: Tables,
    /// Each op's dialect and name.
    kinds: Table<(u64, String)>,
    properties: Table<Vec<u8>>,
    /// By id: the number of the value within its function.
    numbers: Vec<u64>,
}

pub fn write(program: &Program) -> Result<Contents> {
    let mut writer = Writer {
        program,
        tables: Tables::default(),
        kinds: Table::default(),
        properties: Table::default(),
        numbers: vec![0; program.types.len()],
    };
    let operations = writer.module()?;
    let Writer { tables: Tables { mut strings, attributes, types }, kinds, properties, .. } =
        writer;

    let kinds = kinds.into_items();
    let mut dialects = counted(DIALECTS.map(|name| flagged(strings.number(name.into()), false)));
    dialects.push(kinds.len() as u64);
    for alike in kinds.chunk_by(|a, b| a.0 == b.0) {
        dialects.push(alike[0].0);
        dialects.extend(counted(
            alike.iter().map(|kind| flagged(strings.number(kind.1.clone()), true)),
        ));
    }

    let entries = [attributes.into_items(), types.into_items()];
    let mut sizes = Vec::from_iter(entries.iter().map(|entries| entries.len() as u64));
    for alike in entries.iter().flat_map(|entries| entries.chunk_by(|a, b| a.dialect == b.dialect))
    {
        let len =
            |entry: &Entry| entry.bytes.len() + entry.values.as_ref().map_or(0, |v| v.byte_len());
        sizes.push(alike[0].dialect);
        sizes.extend(counted(alike.iter().map(|entry| flagged(len(entry) as u64, true))));
    }
    let mut stored = Contents::default();
    for Entry { bytes, values, .. } in entries.into_iter().flatten() {
        stored.push(bytes);
        values.into_iter().for_each(|values| stored.push_values(values));
    }

    let (strings, properties) = (strings.into_items(), properties.into_items());
    let mut texts = encoded(counted(strings.iter().rev().map(|text| text.len() as u64 + 1)));
    texts.extend(strings.iter().flat_map(|text| text.bytes().chain([0])));
    let mut blobs = encoded([properties.len() as u64]);
    blobs.extend(properties.iter().flat_map(|bytes| blob(bytes)));

    let mut file = Contents::default();
    file.push([MAGIC, &encoded([VERSION]), PRODUCER].concat());
    for (id, bytes) in [
        (section::STRINGS, texts),
        (section::DIALECTS, encoded(dialects)),
        (section::OPERATIONS, operations),
        (section::PROPERTIES, blobs),
        (section::ENTRY_SIZES, encoded(sizes)),
    ] {
        file.push([vec![id], blob(&bytes)].concat());
    }
    file.push([vec![section::ENTRIES], encoded([stored.byte_len()])].concat());
    file.append(stored);
    Ok(file)
}

fn flagged(number: u64, flag: bool) -> u64 {
    number << 1 | u64::from(flag)
}

fn blob(bytes: &[u8]) -> Vec<u8> {
    [&encoded([bytes.len() as u64]), bytes].concat()
}

/// The one region of an op that sees nothing around it, which is a section of its own.
fn isolated(region: &[u8]) -> Vec<u8> {
    [encoded([flagged(1, true)]), vec![section::OPERATIONS], blob(region)].concat()
}

impl Writer<'_> {
    fn head(&mut self, dialect: u64, name: &str, parts: u8, label: Option<&str>) -> Vec<u8> {
        let kind = self.kinds.number((dialect, name.into()));
        [encoded([kind]), vec![parts], encoded([self.tables.location(label)])].concat()
    }

    fn types(&mut self, ids: &[Id]) -> Result<Vec<u64>> {
        ids.iter().map(|&id| self.tables.ty(&self.program.types[id])).collect()
    }

    fn module(&mut self) -> Result<Vec<u8>> {
        let Program { attributes, functions, .. } = self.program;
        let mut out = encoded([flagged(1, false)]);
        out.extend(self.head(
            BUILTIN,
            "module",
            has::ATTRIBUTES | has::PROPERTIES | has::REGIONS,
            None,
        ));
        // It has neither a name nor a visibility.
        let properties = self.properties.number(encoded([0, 0]));
        out.extend(encoded([self.tables.module_attributes(attributes)?, properties]));
        let (blocks, values) = (1, 0);
        let mut body = encoded([blocks, values, flagged(functions.len() as u64, false)]);
        functions.iter().try_for_each(|function| self.function(function, &mut body))?;
        Ok([out, isolated(&body)].concat())
    }

    fn function(&mut self, function: &Function, out: &mut Vec<u8>) -> Result<()> {
        let list = |all: &[Attributes]| {
            Attribute::List(all.iter().cloned().map(Attribute::Dictionary).collect())
        };
        let Function { name, argument_attributes, result_attributes, body, .. } = function;
        let (arguments, results) = (self.types(&body.arguments)?, self.types(&body.results)?);
        let properties = [
            self.tables.attribute(&list(argument_attributes))?,
            self.tables.signature(arguments, results),
            self.tables.attribute(&list(result_attributes))?,
            self.tables.attribute(&name.as_str().into())?,
            self.tables.attribute(&function.visibility().into())?,
        ];
        out.extend(self.head(VHLO, "func_v1", has::PROPERTIES | has::REGIONS, None));
        out.extend(encoded([self.properties.number(encoded(properties))]));
        let mut region = Vec::new();
        self.region(body, 0, &mut region).map(|()| out.extend(isolated(&region)))
    }

    /// Its values are numbered from `first`, and those of the regions in it after all of them.
    fn region(&mut self, block: &Block, first: u64, out: &mut Vec<u8>) -> Result<()> {
        let mut next = first;
        for &id in block.arguments.iter().chain(block.operations.iter().flat_map(|op| &op.results))
        {
            (self.numbers[id], next) = (next, next + 1);
        }
        let (count, has_arguments) =
            (block.operations.len() as u64 + 1, !block.arguments.is_empty());
        out.extend(encoded([1, next - first, flagged(count, has_arguments)]));
        if has_arguments {
            let unlocated = self.types(&block.arguments)?.into_iter().map(|ty| flagged(ty, false));
            // The last byte says that no order of uses follows.
            out.extend(encoded(counted(unlocated)).into_iter().chain([0]));
        }
        let operands = block.results.clone();
        let last = Operation { name: "return".into(), operands, ..Operation::default() };
        block.operations.iter().chain([&last]).try_for_each(|op| self.operation(op, next, out))
    }

    fn operation(&mut self, op: &Operation, next: u64, out: &mut Vec<u8>) -> Result<()> {
        let (kind, mut properties) = (format!("{}_v1", op.name), Vec::new());
        for name in vhlo::properties(&kind) {
            let value = op.attributes.get(name).cloned().map_or_else(|| default(name), Ok)?;
            properties.push(self.tables.property(name, &value)?);
        }
        let (mut parts, mut numbers) = (has::RESULTS | has::OPERANDS, Vec::new());
        if !properties.is_empty() {
            parts |= has::PROPERTIES;
            numbers.push(self.properties.number(encoded(properties)));
        }
        numbers.extend(counted(self.types(&op.results)?));
        numbers.extend(counted(op.operands.iter().map(|&id| self.numbers[id])));
        if !op.regions.is_empty() {
            parts |= has::REGIONS;
            numbers.push(flagged(op.regions.len() as u64, false));
        }
        out.extend(self.head(VHLO, &kind, parts, op.label()));
        out.extend(encoded(numbers));
        op.regions.iter().try_for_each(|region| self.region(region, next, out))
    }
}

/// Bytecode spells out the attributes that text may leave out.
fn default(name: &str) -> Result<Attribute> {
    Ok(match name {
        "channel_id" => Attribute::Integer(0),
        "indices_are_sorted" | "unique_indices" | "use_global_device_ids" => false.into(),
        "known_expanding_dimensions" | "known_nonexpanding_dimensions" => {
            Attribute::List(Vec::new())
        }
        "precision_config" => Attribute::List(vec!["DEFAULT".into(); 2]),
        _ => bail!("an op lacks {name}"),
    })
}
