//! Calls a model on inputs of the IR, and gathers the result into a module.

use std::collections::BTreeMap;

use litesmith_ir::{Builder, DType, Diagnostic, Dim, Function, InputShapes, Module, Origin};
use litesmith_ir::{Result, Tensor, Type, Value, Variable, bail, ensure, error};

use crate::argument::{self, Argument};
use crate::call::Call;
use crate::files::Weights;
use crate::json::{self, Json};
use crate::layer::{Generation, Layer, Role};
use crate::topology::{Arguments, Topology};
use crate::{catalog, functions};

/// Models that call their nested models several times multiply the work at each level.
const MOST_CALLS: usize = 1 << 21;

pub struct Importer<'a> {
    pub builder: Builder,
    pub weights: &'a Weights,
    pub generation: Generation,
    obstacles: Vec<Diagnostic>,
    calls: usize,
    /// The state of stateful layers, and its latest values.
    variables: Vec<(Variable, Value)>,
    /// The id and the first variable of each stateful layer, by its name and by whether it
    /// walks backwards: both halves of a `Bidirectional` may have one name.
    stateful: BTreeMap<(String, bool), (usize, usize)>,
}

pub fn import(
    root: &Layer,
    weights: &Weights,
    generation: Generation,
    shapes: &InputShapes,
) -> Result<Module> {
    ensure!(root.is_model(), "the file holds a `{}` layer, not a model", root.class);
    let mut importer = Importer {
        builder: Builder::default(),
        weights,
        generation,
        obstacles: Vec::new(),
        calls: 0,
        variables: Vec::new(),
        stateful: BTreeMap::new(),
    };
    let declared = declared_inputs(root)?;
    shapes.check_names(&declared.iter().map(|input| input.name.as_str()).collect::<Vec<_>>())?;
    let mut inputs = Vec::new();
    for (index, input) in declared.iter().enumerate() {
        let ty = shapes.apply(index, &input.name, input.dtype, input.shape.clone())?;
        let mut value = importer.builder.input(ty)?;
        if input.dtype == DType::F16 {
            value = importer.builder.build(value.cast(DType::F32))?;
        }
        inputs.push(Argument::from(value));
    }
    let inputs = if inputs.len() == 1 { inputs.remove(0) } else { Argument::List(inputs) };
    let results = importer.call(root, Arguments::of(inputs));
    catalog::refusal(&importer.obstacles)?;

    let Importer { mut builder, variables, .. } = importer;
    let mut outputs = Vec::new();
    for flow in results?.flows()? {
        let rounds = flow.half && builder.dtype(flow.value) == DType::F32;
        outputs.push(if rounds { builder.build(flow.value.cast(DType::F16))? } else { flow.value });
    }
    ensure!(!outputs.is_empty(), "the model has no outputs");
    let output_names = (0..outputs.len()).map(|index| format!("output_{index}")).collect();
    let (variables, latest): (Vec<_>, Vec<_>) = variables.into_iter().unzip();
    let function = Function {
        tensor_names: Vec::new(),
        signatures: vec![litesmith_ir::DEFAULT_SIGNATURE.into()],
        input_names: declared.into_iter().map(|input| input.name).collect(),
        output_names,
        reads: (0..variables.len()).collect(),
        writes: (0..variables.len()).collect(),
        graph: builder.finish(&[outputs, latest].concat()),
    };
    Ok(Module { functions: vec![function], variables, ..Module::default() })
}

struct Input {
    name: String,
    dtype: DType,
    shape: Option<Vec<Dim>>,
}

fn shape_in(json: &Json) -> Option<Vec<Dim>> {
    let size =
        |size: &Json| size.as_i64().filter(|&size| size >= 0).map_or(Dim::Unknown, Dim::Fixed);
    Some(json::items(json)?.iter().map(size).collect())
}

/// The shape that an input layer has, or that another layer is told to expect.
pub fn declared_shape(layer: &Layer) -> Option<Vec<Dim>> {
    shape_in(&layer.config["batch_shape"]).or(shape_in(&layer.config["batch_input_shape"]))
}

fn declared_inputs(model: &Layer) -> Result<Vec<Input>> {
    let of_layer = |layer: &Layer| {
        let dtype = argument::dtype(layer.policy().trim_start_matches("mixed_"))
            .map_err(|error| error.at(&layer.path))?;
        let suffix = if layer.class == "InputLayer" { "" } else { "_input" };
        Ok(Input { name: format!("{}{suffix}", layer.name), dtype, shape: declared_shape(layer) })
    };
    if model.class != "Sequential" {
        let places = Topology::of(model)?.input_places()?;
        return places.into_iter().map(|place| of_layer(&model.children[place])).collect();
    }
    let Some(first) = model.children.first() else { bail!("the model has no layers") };
    let mut inputs =
        if first.is_model() { declared_inputs(first)? } else { vec![of_layer(first)?] };
    if let [Input { shape: shape @ None, .. }] = &mut inputs[..] {
        *shape = shape_in(&model.config["build_input_shape"])
            .or(shape_in(&model.record["build_config"]["input_shape"]));
    }
    Ok(inputs)
}

impl Importer<'_> {
    pub fn call(&mut self, layer: &Layer, mut arguments: Arguments) -> Result<Argument> {
        self.calls += 1;
        ensure!(self.calls <= MOST_CALLS, "the model calls layers more than {MOST_CALLS} times");
        let outer = std::mem::replace(&mut self.builder.origin, Origin::new(&layer.path));
        if layer.class == "TensorFlowOpLayer" {
            arguments = functions::nodes::arguments(layer, arguments)?;
        }
        let results = self.translate(layer, arguments);
        self.builder.origin = outer;
        results.map_err(|error| error.at(&layer.path))
    }

    fn translate(&mut self, layer: &Layer, mut arguments: Arguments) -> Result<Argument> {
        let entry = catalog::entry(layer)?;
        let is_function = catalog::function_of(layer).is_some();
        let casts = !is_function && !layer.is_model() && layer.class != "InputLayer";
        let mut half = casts && matches!(layer.policy(), "float16" | "mixed_float16");
        arguments.try_for_each_leaf(|leaf| {
            if let Argument::Flow(flow) = leaf {
                half |= is_function && flow.half;
                if casts && self.builder.dtype(flow.value) == DType::F64 {
                    flow.value = self.builder.build(flow.value.cast(DType::F32))?;
                }
            }
            Ok(())
        })?;
        let mut call = Call::new(self, layer, entry, arguments)?;
        call.half = half;
        let mut results = (entry.translate)(&mut call)?;
        results.try_for_each_leaf(&mut |leaf| {
            match leaf {
                Argument::Flow(flow) if casts || is_function => flow.half = call.half,
                _ => {}
            }
            Ok(())
        })?;
        Ok(results)
    }

    /// Notes a failure and carries on, so that one run finds the others too.
    pub fn attempt(&mut self, layer: &Layer, arguments: Arguments) -> Result<Argument> {
        if arguments.leaves().any(|leaf| matches!(leaf, Argument::Failed)) {
            return Ok(Argument::Failed);
        }
        match self.call(layer, arguments) {
            Err(obstacle) if self.calls <= MOST_CALLS => self.obstacles.push(obstacle),
            outcome => return outcome,
        }
        Ok(Argument::Failed)
    }

    /// The latest values of a stateful layer's state, which starts as zeros of these types.
    pub fn state(&mut self, layer: &Layer, types: &[Type]) -> Result<Vec<&mut Value>> {
        let key = (layer.name.to_owned(), layer.role == Role::Attribute("backward_layer"));
        let (owner, first) = *self.stateful.entry(key).or_insert((layer.id, self.variables.len()));
        ensure!(owner == layer.id, "nested models may not share a stateful layer, or its name");
        if first == self.variables.len() {
            for (index, ty) in types.iter().enumerate() {
                let shape = ty.extents().ok_or_else(|| {
                    error!("a stateful layer needs a fixed batch size")
                        .help("fix open sizes with `--input-shape`")
                })?;
                let value = self.builder.input(ty.clone())?;
                let name = format!("{}/state_{}", layer.path, first + index);
                self.variables.push((
                    Variable { name, initial: Tensor::zeros(DType::F32, &shape).into() },
                    value,
                ));
            }
        }
        Ok(self
            .variables
            .iter_mut()
            .skip(first)
            .take(types.len())
            .map(|(_, value)| value)
            .collect())
    }
}
