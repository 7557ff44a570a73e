//! Definitions of ops in StableHLO: each public function defines the op of its name.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use litesmith_ir::define::{self, Axis, Definition, Kind, Operand, Parameter, Pattern, Signature};
use litesmith_ir::ops::{Real, Setting};
use litesmith_ir::{Builder, DType, Result, Storage, Tensor, Value, Values, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::mlir::{Attribute, Block, Element, Function, Program, Type};
use crate::{Call, MAIN};

/// On an argument: the attribute that gives its value, and that attribute's default.
const ATTRIBUTE: &str = "litesmith.attribute";
const DEFAULT: &str = "litesmith.default";
/// On the module: the attributes that have no effect.
const IGNORED: &str = "litesmith.ignored";

/// StableHLO has no type variables. So each of these types is one, with the types that it may stand
/// for, which compute its constants without loss.
const GENERIC: [(DType, &str, &[DType]); 2] = [
    (DType::F32, "Float", &[DType::F16, DType::F32, DType::F64]),
    (DType::I32, "Int", &[DType::I32, DType::I64]),
];

/// What each of the `GENERIC` types stands for.
type Binding = [DType; 2];

struct File {
    bytes: Storage,
    name: String,
    programs: RefCell<FxHashMap<Binding, Rc<Program>>>,
}

impl File {
    fn program(&self, binding: Binding) -> Result<Rc<Program>> {
        if let Some(program) = self.programs.borrow().get(&binding) {
            return Ok(program.clone());
        }
        let mut program = crate::parse(&self.bytes, &self.name)?;
        for ty in &mut program.types {
            if let Type::Tensor(Element::Plain(dtype), _) = ty {
                *dtype =
                    GENERIC.iter().position(|row| row.0 == *dtype).map_or(*dtype, |i| binding[i]);
            }
        }
        Ok(self.programs.borrow_mut().entry(binding).or_insert(Rc::new(program)).clone())
    }
}

/// `bytes` holds the contents of `path`. Exporters call their function `main`, so that one defines
/// the op that the file is named after.
pub fn definitions(path: &Path, bytes: &Storage) -> Result<Vec<Definition>> {
    let name = path.display().to_string();
    let file = Rc::new(File { bytes: bytes.clone(), name, programs: RefCell::default() });
    let program = file.program(GENERIC.map(|row| row.0))?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let op_name =
        |function: &str| if function == MAIN { stem.to_string() } else { function.into() };
    let mut all = Vec::new();
    for (index, function) in program.functions.iter().enumerate().filter(|(_, f)| f.is_public) {
        let (name, line, mut calls) = (op_name(&function.name), function.line, Vec::new());
        find_calls(&program, &function.body, &op_name, &mut calls);
        let mut definition = Definition {
            name,
            file: file.name.clone(),
            line,
            signature: Signature::default(),
            result_names: result_names(function),
            body: Box::new(Body { file: file.clone(), function: index, calls }),
        };
        definition.signature =
            signature(&program, function).map_err(|error| definition.fault(line, error))?;
        all.push(definition);
    }
    ensure!(!all.is_empty(), "{} has no public function", file.name);
    Ok(all)
}

fn result_names(function: &Function) -> Vec<String> {
    let name = |place: usize| function.result_attributes.get(place)?.text("litesmith.name");
    (0..function.body.results.len()).map(|place| name(place).unwrap_or_default().into()).collect()
}

fn attribute_at(function: &Function, place: usize) -> Option<&str> {
    function.argument_attributes.get(place)?.text(ATTRIBUTE)
}

fn signature(program: &Program, function: &Function) -> Result<Signature> {
    let mut signature = Signature::default();
    for (place, &id) in function.body.arguments.iter().enumerate() {
        let (element, shape) = program.types[id].tensor()?;
        let dtype = element.computed()?;
        let Some(name) = attribute_at(function, place) else {
            let element = match GENERIC.iter().find(|row| Element::Plain(row.0) == *element) {
                Some((_, variable, _)) => define::Element::Variable((*variable).into()),
                None => define::Element::Exactly(dtype),
            };
            let axes = shape.map_or(vec![Axis::Run(String::new())], |shape| {
                shape.iter().cloned().map(Axis::Sized).collect()
            });
            let pattern = Some(Pattern { element, axes });
            signature.operands.push(Operand { name: format!("arg{place}"), pattern });
            continue;
        };
        let kind = match shape.map(<[_]>::len) {
            Some(0) if dtype == DType::Bool => Kind::Bool,
            Some(0) if dtype.is_float() => Kind::Float,
            Some(0) if dtype.is_integer() => Kind::Int,
            Some(1) if dtype.is_float() => Kind::Floats,
            Some(1) if dtype.is_integer() => Kind::Ints,
            _ => bail!("attribute `{name}` must be a scalar, or a vector of numbers"),
        };
        let is_new = signature.attributes.iter().all(|known| known.name != name);
        ensure!(is_new, "attribute `{name}` is declared twice");
        let mut parameter = Parameter { name: name.into(), kind, default: None };
        if let Some(default) = function.argument_attributes[place].get(DEFAULT) {
            parameter.default = parameter.value(Some(&default.setting()))?;
        }
        signature.attributes.push(parameter);
    }
    let ignored = program.attributes.get(IGNORED).map_or(&[][..], Attribute::items);
    for name in ignored.iter().filter_map(Attribute::text) {
        signature.attributes.push(Parameter {
            name: name.into(),
            kind: Kind::Ignored,
            default: None,
        });
    }
    Ok(signature)
}

/// The custom calls and the calls of public functions, through any private ones.
fn find_calls(
    program: &Program,
    body: &Block,
    op_name: &dyn Fn(&str) -> String,
    calls: &mut Vec<(String, usize)>,
) {
    let (mut blocks, mut entered) = (vec![body], FxHashSet::default());
    while let Some(block) = blocks.pop() {
        for op in &block.operations {
            blocks.extend(&op.regions);
            calls.extend(op.attributes.text("call_target_name").map(|name| (name.into(), op.line)));
            let callee = op.attributes.text("callee").or(op.attributes.text("decomposition"));
            match callee.and_then(|name| program.functions.iter().find(|own| own.name == name)) {
                Some(callee) if callee.is_public => calls.push((op_name(&callee.name), op.line)),
                Some(callee) if entered.insert(&callee.name) => blocks.push(&callee.body),
                _ => (),
            }
        }
    }
}

struct Body {
    file: Rc<File>,
    /// Its place in the program.
    function: usize,
    calls: Vec<(String, usize)>,
}

impl define::Body for Body {
    fn calls(&self) -> Vec<(&str, usize)> {
        self.calls.iter().map(|(name, line)| (name.as_str(), *line)).collect()
    }

    /// The reader knows some targets of custom calls itself.
    fn calls_only_definitions(&self) -> bool {
        false
    }

    fn build(&self, b: &mut Builder, call: define::Call) -> Result<Values> {
        self.inline(b, &call).map_err(|error| call.definition.fault(call.definition.line, error))
    }
}

impl Body {
    fn inline(&self, b: &mut Builder, call: &define::Call) -> Result<Values> {
        let arguments = &call.arguments;
        let binding = GENERIC.map(|(own, variable, _)| arguments.dtype(variable).unwrap_or(own));
        for ((own, _, meant), given) in GENERIC.into_iter().zip(binding) {
            ensure!(meant.contains(&given), "it takes {own}, which cannot stand for {given}");
        }
        let program = self.file.program(binding)?;
        let (function, mut operands) =
            (&program.functions[self.function], arguments.operands.iter());
        let argument = |(place, &id): (usize, &usize)| match attribute_at(function, place) {
            Some(name) => {
                let value = arguments.attributes.get(name).expect("the signature has it");
                let dtype = program.types[id].tensor()?.0.computed()?;
                literal(b, value, dtype)
                    .map_err(|error| error.context(format!("attribute `{name}`")))
            }
            None => Ok(*operands.next().expect("the signature has counted them")),
        };
        let all = function.body.arguments.iter().enumerate().map(argument);
        let all = all.collect::<Result<Vec<_>>>()?;
        let scope = b.origin.names().last().map_or(String::new(), |name| format!("{name}/"));
        let (program, definitions) = (&*program, call.definitions);
        let results =
            Call { program, function: &function.name, platform: 0, scope: &scope, definitions }
                .inline(b, &all)?;
        // Half floats were computed in `f32`, and go back as they came.
        let as_given = |(result, &id): (Value, &usize)| match &program.types[id] {
            Type::Tensor(Element::Plain(DType::F16), _) if binding.contains(&DType::F16) => {
                b.build(result.cast(DType::F16))
            }
            _ => Ok(result),
        };
        ensure!(results.len() == function.body.results.len(), "its results must be tensors");
        results.into_iter().zip(&function.body.results).map(as_given).collect()
    }
}

/// A scalar or a vector.
fn literal(b: &mut Builder, value: &Setting, dtype: DType) -> Result<Value> {
    let items = value.list().unwrap_or(std::slice::from_ref(value));
    let shape = Vec::from_iter(value.list().map(<[_]>::len));
    let (mut reals, mut integers, (low, high)) = (Vec::new(), Vec::new(), dtype.integer_range());
    for item in items {
        match *item {
            Setting::Real(Real(number)) => reals.push(number.into()),
            Setting::Flag(flag) => integers.push(flag.into()),
            Setting::Integer(number) if (low..=high).contains(&number) => integers.push(number),
            _ => return Err(error!("{item} does not fit {dtype}")),
        }
    }
    Ok(b.literal(match dtype.is_float() {
        true => Tensor::from_f64s(dtype, &shape, &reals),
        false => Tensor::from_i64s(dtype, &shape, &integers),
    }))
}

impl Attribute {
    /// As a definition takes it.
    pub(crate) fn setting(&self) -> Setting {
        let real = |number: f64| Setting::Real(Real(number as f32));
        match self {
            Self::Flag(flag) => Setting::Flag(*flag),
            Self::Integer(number) => Setting::Integer(*number),
            Self::Short(number) => Setting::Integer((*number).into()),
            Self::Real(number) => real(*number),
            Self::Text(text) => Setting::Text(text.to_string()),
            Self::List(items) => Setting::List(items.iter().map(Self::setting).collect()),
            Self::Dense(dense) => {
                /// Far more than any list of options.
                const MOST: usize = 1 << 16;
                let constant = dense.constant().ok().filter(|constant| {
                    constant.shape().len() <= 1
                        && constant.len() <= MOST
                        && constant.dtype().is_numeric()
                });
                let Some(tensor) = constant.map(|constant| constant.to_tensor()) else {
                    return Setting::opaque();
                };
                let mut items: Vec<Setting> = match tensor.dtype().is_float() {
                    true => tensor.to_f64s().into_iter().map(real).collect(),
                    false => tensor.to_i64s().into_iter().map(Setting::Integer).collect(),
                };
                if tensor.shape().is_empty() { items.remove(0) } else { Setting::List(items) }
            }
            Self::Dictionary(_) | Self::Other => Setting::opaque(),
        }
    }
}
