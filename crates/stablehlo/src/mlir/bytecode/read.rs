//! Reads the sections of a file, and its ops.

use std::sync::Arc;

use litesmith_ir::{MOST_NESTING, Result, Storage, ensure, error};

use super::cursor::{Cursor, damaged};
use super::entries::{Entries, Entry};
use super::{MAGIC, VERSION, has, section, vhlo};
use crate::mlir::{Attribute, Block, Id, Ids, Operation, Program, Type, plain_name};

/// The versions of the container that brought each change.
mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const REGION_SECTIONS: u64 = 2;
    pub const USE_ORDERS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
}

struct Kind {
    name: String,
    /// For an op of VHLO.
    properties: Option<Vec<Arc<str>>>,
}

struct Reader<'a> {
    file: &'a Storage,
    version: u64,
    kinds: &'a [Kind],
    entries: Entries<'a>,
    properties: Vec<&'a [u8]>,
    types: Vec<Type>,
    /// The values of the open regions, by the numbers that the file has for them.
    scope: Vec<Option<Id>>,
    depth: usize,
}

pub fn parse(file: &Storage) -> Result<Program> {
    let mut rest = Cursor(file);
    ensure!(rest.bytes(MAGIC.len())? == MAGIC, "it is not MLIR bytecode");
    let version = rest.number()?;
    let producer = rest.bytes(memchr::memchr(0, rest.0).ok_or_else(damaged)? + 1)?;
    let newer = || {
        format!("it was written by {}", String::from_utf8_lossy(&producer[..producer.len() - 1]))
    };
    if version > VERSION {
        return Err(error!("version {version} of MLIR bytecode is not known").note(newer()));
    }
    let mut sections = [Cursor::default(); 9];
    while !rest.0.is_empty() {
        let (id, contents) = rest.section(file)?;
        *sections.get_mut(usize::from(id)).ok_or_else(damaged)? = contents;
    }
    let section = |id: u8| sections[usize::from(id)];
    let strings = strings(section(section::STRINGS))?;
    let (dialects, kinds) = dialects(section(section::DIALECTS), file, version, &strings)?;
    if !dialects.contains(&"vhlo") {
        return Err(error!("the bytecode is not a portable artifact")
            .help("save the module as text, or with `stablehlo.serialize_portable_artifact`"));
    }
    let (attributes, types) =
        entries(section(section::ENTRY_SIZES), section(section::ENTRIES), &dialects)?;
    let mut properties = section(section::PROPERTIES);
    let mut reader = Reader {
        file,
        version,
        kinds: &kinds,
        entries: Entries::new(file, strings, attributes, types),
        properties: if properties.0.is_empty() {
            Vec::new()
        } else {
            properties.list(Cursor::blob)?
        },
        types: Vec::new(),
        scope: Vec::new(),
        depth: 0,
    };
    let top = reader
        .block(&mut section(section::OPERATIONS), &mut 0)
        .map_err(|error| error.note(newer()))?;
    Program::assemble(top.operations, reader.types)
}

/// The lengths come first, the last string's before the others. Each counts a closing zero.
fn strings(mut at: Cursor<'_>) -> Result<Vec<&[u8]>> {
    let lengths: Vec<usize> = at.list(Cursor::index)?;
    lengths
        .into_iter()
        .rev()
        .map(|len| Ok(at.bytes(len)?.split_last().ok_or_else(damaged)?.1))
        .collect()
}

fn dialects<'a>(
    mut at: Cursor,
    file: &[u8],
    version: u64,
    strings: &[&'a [u8]],
) -> Result<(Vec<&'a str>, Vec<Kind>)> {
    let name = |at: &mut Cursor, flag_since: u64| -> Result<(&'a str, bool)> {
        let (index, flag) =
            if version >= flag_since { at.flagged()? } else { (at.index()?, false) };
        Ok((
            strings.get(index).and_then(|name| str::from_utf8(name).ok()).ok_or_else(damaged)?,
            flag,
        ))
    };
    let dialects: Vec<&str> = at.list(|at| {
        let (name, has_version) = name(at, since::DIALECT_VERSIONS)?;
        has_version.then(|| at.section(file)).transpose().map(|_| name)
    })?;
    if version >= since::OPTIONAL_LOCATIONS {
        at.index()?;
    }
    let mut kinds = Vec::new();
    while !at.0.is_empty() {
        let dialect = *dialects.get(at.index()?).ok_or_else(damaged)?;
        let kind = |name: &str| match name.rsplit_once("_v").filter(|_| dialect == "vhlo") {
            Some((plain, _)) => Kind {
                name: plain.into(),
                properties: Some(vhlo::properties(name).into_iter().map(Arc::from).collect()),
            },
            None => {
                Kind { name: plain_name(&format!("{dialect}.{name}")).into(), properties: None }
            }
        };
        kinds.append(&mut at.list(|at| Ok(kind(name(at, since::PROPERTIES)?.0)))?);
    }
    Ok((dialects, kinds))
}

/// The attributes, and the types.
fn entries<'a>(
    mut sizes: Cursor,
    mut bytes: Cursor<'a>,
    dialects: &[&'a str],
) -> Result<(Vec<Entry<'a>>, Vec<Entry<'a>>)> {
    let (attributes, _types, mut all) = (sizes.index()?, sizes.index()?, Vec::new());
    while !sizes.0.is_empty() {
        let dialect = *dialects.get(sizes.index()?).ok_or_else(damaged)?;
        all.append(&mut sizes.list(|sizes| {
            let (len, is_binary) = sizes.flagged()?;
            Ok(Entry {
                dialect: if is_binary { dialect } else { "" },
                bytes: Cursor(bytes.bytes(len)?),
            })
        })?);
    }
    let types = all.split_off(attributes.min(all.len()));
    Ok((all, types))
}

impl Reader<'_> {
    /// `next` is the number of the region's next value.
    fn define(&mut self, ty: Type, next: &mut usize) -> Result<Id> {
        *self.scope.get_mut(*next).ok_or_else(damaged)? = Some(self.types.len());
        *next += 1;
        self.types.push(ty);
        Ok(self.types.len() - 1)
    }

    fn region(&mut self, at: &mut Cursor) -> Result<Block> {
        match at.index()? {
            0 => return Ok(Block::default()),
            blocks => ensure!(blocks == 1, "a region has several blocks"),
        }
        let (first, values) = (self.scope.len(), at.index()?);
        ensure!(values <= at.0.len(), "{}", damaged());
        self.scope.resize(first + values, None);
        self.block(at, &mut first.clone()).inspect(|_| self.scope.truncate(first))
    }

    fn block(&mut self, at: &mut Cursor, next: &mut usize) -> Result<Block> {
        let ((count, has_arguments), mut arguments) = (at.flagged()?, Ids::new());
        if has_arguments {
            arguments = at.list(|at| {
                let (ty, located) = if self.version >= since::OPTIONAL_LOCATIONS {
                    at.flagged()?
                } else {
                    (at.index()?, true)
                };
                located.then(|| at.index()).transpose()?;
                self.entries.type_at(ty).and_then(|ty| self.define(ty, next))
            })?;
            if self.version >= since::USE_ORDERS && at.byte()? != 0 {
                skip_use_orders(at, arguments.len())?;
            }
        }
        let operations = (0..count).map(|_| self.operation(at, next)).collect::<Result<_>>()?;
        Ok(Block::new(arguments, operations))
    }

    fn operation(&mut self, at: &mut Cursor, next: &mut usize) -> Result<Operation> {
        let (kind, parts) = (self.kinds.get(at.index()?).ok_or_else(damaged)?, at.byte()?);
        let mut op = Operation { name: kind.name.clone(), ..Operation::default() };
        if let Attribute::Text(label) = self.entries.attribute(at)? {
            op.label = Some(Arc::new(label.into()));
        }
        if parts & has::ATTRIBUTES != 0 {
            op.attributes = self.entries.attribute(at)?.dictionary();
        }
        if parts & has::PROPERTIES != 0 {
            let mut values = Cursor(self.properties.get(at.index()?).ok_or_else(damaged)?);
            for name in kind.properties.iter().flatten() {
                op.attributes.0.push((name.clone(), self.entries.attribute(&mut values)?));
            }
            // A later version may mean something else, so it becomes an op that has no translation.
            if kind.properties.is_some() && !values.0.is_empty() {
                op.name += " in this version of StableHLO";
            }
        }
        if parts & has::RESULTS != 0 {
            op.results = at.list(|at| self.entries.ty(at).and_then(|ty| self.define(ty, next)))?;
        }
        if parts & has::OPERANDS != 0 {
            op.operands =
                at.list(|at| self.scope.get(at.index()?).copied().flatten().ok_or_else(damaged))?;
        }
        ensure!(parts & has::SUCCESSORS == 0, "{} jumps to another block", op.name);
        if parts & has::USE_ORDERS != 0 {
            skip_use_orders(at, op.results.len())?;
        }
        if parts & has::REGIONS != 0 {
            op.regions = self.regions(at)?;
        }
        Ok(op)
    }

    fn regions(&mut self, at: &mut Cursor) -> Result<Vec<Block>> {
        self.depth += 1;
        ensure!(self.depth <= MOST_NESTING, "nesting is over the limit of {MOST_NESTING}");
        let (count, is_isolated) = at.flagged()?;
        let outer = is_isolated.then(|| std::mem::take(&mut self.scope));
        let mut section;
        let at = if is_isolated && self.version >= since::REGION_SECTIONS {
            section = at.section(self.file)?.1;
            &mut section
        } else {
            at
        };
        let regions = (0..count).map(|_| self.region(at)).collect();
        if let Some(outer) = outer {
            self.scope = outer;
        }
        self.depth -= 1;
        regions
    }
}

/// The order in which MLIR lists the uses of some of `values`, which has no meaning.
fn skip_use_orders(at: &mut Cursor, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { at.index()? } else { 1 } {
        (values > 1).then(|| at.index()).transpose()?;
        (0..at.flagged()?.0).try_for_each(|_| at.index().map(drop))?;
    }
    Ok(())
}
