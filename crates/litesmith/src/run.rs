//! Runs a model on some arrays.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use litesmith_exec::Session;
use litesmith_ir::{DEFAULT_SIGNATURE, Function, Machine, Module, Tensor, ensure, error};
use litesmith_kernels::Cpu;

use crate::data::{Arrays, Rows, from_edge, npz_bytes, to_edge};
use crate::output::Output;
use crate::threads::on_threads;
use crate::{Data, Fault, Result, Selection, run_pass, source};

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub selection: Selection,
    /// An `.npz` file to write the outputs to.
    pub output: Option<PathBuf>,
    /// Write the real numbers that quantized outputs stand for, and not their integers.
    pub dequantize: bool,
    /// Afterwards, time this many more calls on the last inputs.
    pub repeat: usize,
    /// By default, one for each core.
    pub threads: Option<usize>,
}

#[derive(Debug)]
pub struct Run {
    pub outputs: Vec<(String, Tensor)>,
    pub calls: usize,
    /// Of the quickest call.
    pub time: Duration,
}

/// Arrays that fit the inputs make one call. Otherwise each row makes one, in order and with any
/// state kept, and the outputs have a row for each.
pub fn run(model: &Path, input: &Data, options: &RunOptions) -> Result<Run> {
    let output = options.output.as_deref().map(Output::new).transpose()?;
    let run = on_threads(options.threads, || {
        let mut module = source::read(model, &options.selection)?;
        run_pass(&mut module, "execute", &mut |_| ())?;
        let function = only_function(&module)?;
        let inputs = Arrays::only(input, function).and_then(|all| Rows::bind(&all, function, true));
        let inputs = Fault::Data.of(inputs)?;
        call(Session::new(&module, function)?, &inputs, options)
    })?;
    let Some(output) = output else { return Ok(run) };
    let bytes =
        npz_bytes(&run.outputs).map_err(|cause| error!("cannot pack the outputs: {cause}"))?;
    output.write(bytes.len() as u64, |mut file| file.write_all(&bytes)).map(|()| run)
}

fn only_function(module: &Module) -> Result<&Function> {
    let is_default =
        |function: &&Function| function.signatures.iter().any(|name| name == DEFAULT_SIGNATURE);
    let only = module.functions.first().filter(|_| module.functions.len() == 1);
    only.or_else(|| module.functions.iter().find(is_default)).ok_or_else(|| {
        let names: Vec<&str> = module.functions.iter().map(Function::name).collect();
        error!("the model has several signatures: {}", names.join(", "))
            .help("pick one with `--signature`")
    })
}

fn call(mut session: Session, inputs: &[Rows], options: &RunOptions) -> Result<Run> {
    let (function, calls) = (session.function, inputs.first().map_or(1, Rows::runs));
    for rows in inputs {
        ensure!(
            rows.count() % rows.per_run == 0,
            "{} has {} rows, but the model takes {} at a time",
            rows.place,
            rows.count(),
            rows.per_run
        );
    }
    let (mut machine, mut time) = (Machine::new(Cpu::threaded()), Duration::MAX);
    let mut results = vec![Vec::new(); function.output_names.len()];
    for index in 0..calls + options.repeat {
        let reals = inputs.iter().zip(function.inputs());
        let tensors = reals.map(|(rows, (_, edge))| {
            Ok(to_edge(rows.get(index.min(calls - 1), &mut machine.pool)?, edge))
        });
        let (tensors, started) = (tensors.collect::<Result<_>>()?, Instant::now());
        let outputs = session.call(tensors, &mut machine, &mut ())?;
        time = time.min(started.elapsed());
        if index < calls {
            results.iter_mut().zip(outputs).for_each(|(all, output)| all.push(output));
        }
    }
    let batched = inputs.iter().all(Rows::is_batched);
    let output = |((name, edge), parts): ((&str, _), Vec<Tensor>)| {
        let all = joined(&parts, batched).ok_or_else(|| {
            error!("output `{name}` has another shape for each row").help("run one row at a time")
        })?;
        Ok((name.into(), if options.dequantize { from_edge(all, edge) } else { all }))
    };
    Ok(Run {
        outputs: function.outputs().zip(results).map(output).collect::<Result<_>>()?,
        calls,
        time,
    })
}

/// Along their first axis if they are `batched`, and else along a new one.
fn joined(parts: &[Tensor], batched: bool) -> Option<Tensor> {
    let mut shape = parts[0].shape().to_vec();
    match shape.first_mut() {
        _ if parts.len() == 1 => return Some(parts[0].clone()),
        Some(rows) if batched => *rows *= parts.len(),
        _ => shape.insert(0, parts.len()),
    }
    parts.iter().all(|part| part.shape() == parts[0].shape()).then(|| {
        let mut all = Tensor::zeros(parts[0].dtype(), &shape);
        all.bytes_mut()
            .copy_from_slice(&parts.iter().map(Tensor::bytes).collect::<Vec<_>>().concat());
        all
    })
}
