//! Runs the cases in `tests/ir/`. A file starts with `// run: passes`, and blank lines part its cases:
//!
//! ```text
//! // fires: rule          (or `spares:` for a rule that must not fire)
//! func @name(...) { ... }
//! // expect:
//! func @name(...) { ... }
//! ```
//!
//! `UPDATE_EXPECT=1` rewrites what follows `// expect:`. A snapshot accepted by mistake still fails,
//! because both versions are run on seeded inputs. Constants written as `{...}` get seeded values.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use fastrand::Rng;
use libtest_mimic::{Arguments, Failed, Trial};
use litesmith::Target;
use litesmith::ir::rewrite::Attempt;
use litesmith::ir::text::{self, Weights};
use litesmith::ir::{DType, Dim, Module, Tensor, Type, verify};

const HEADER: &str = "litesmith-ir 1\n\n";
const EXPECT: &str = "// expect:";

fn main() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/ir");
    let files: Vec<PathBuf> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let trial = |path: PathBuf| {
        Trial::test(path.file_name().unwrap().display().to_string(), move || check_file(&path))
    };
    let mut trials: Vec<Trial> = files.iter().cloned().map(trial).collect();
    trials.push(Trial::test("every_rule_fires_and_spares", move || check_coverage(&files)));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// The names listed after `// key:`.
fn directive<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    let lists = text
        .lines()
        .filter_map(|line| line.strip_prefix("// ")?.strip_prefix(key)?.strip_prefix(':'));
    lists.flat_map(|list| list.split(',')).map(str::trim).collect()
}

fn check_coverage(files: &[PathBuf]) -> Result<(), Failed> {
    let all: String = files.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let target = Target::cpu();
    for rule in
        ["optimize", "floats", "fit", "tune", "fit-xla", "merge-quantize", "merge-dequantize"]
            .into_iter()
            .chain(["keep-loops", "fuse-lstm", "extract-steps", "compact"])
            .flat_map(|pass| {
                litesmith::pass(pass, &target).unwrap().rule_names().collect::<Vec<_>>()
            })
    {
        if let Some(key) =
            ["fires", "spares"].iter().find(|key| !directive(&all, key).contains(&rule))
        {
            return Err(format!("no case {key} {rule}").into());
        }
    }
    Ok(())
}

fn check_file(path: &Path) -> Result<(), Failed> {
    let file = fs::read_to_string(path)?;
    let mut blocks = file.trim_end().split("\n\n");
    let mut rewritten = vec![blocks.next().unwrap().to_owned()];
    for case in blocks {
        let input = case.split(EXPECT).next().unwrap().trim_end();
        let found = run_case(input, &directive(&file, "run"))
            .map_err(|fault| format!("{input}\n{}", fault.message().unwrap()))?;
        rewritten.push(format!("{input}\n{EXPECT}{found}"));
        if env::var_os("UPDATE_EXPECT").is_none() && rewritten.last().unwrap() != case {
            return Err(format!("{case}\nbut found:{found}").into());
        }
    }
    if env::var_os("UPDATE_EXPECT").is_some() {
        fs::write(path, rewritten.join("\n\n") + "\n")?;
    }
    Ok(())
}

/// Returns what should follow `// expect:`.
fn run_case(input: &str, passes: &[&str]) -> Result<String, Failed> {
    let rng = &mut Rng::with_seed(1);
    let before = text::parse_filling(&format!("{HEADER}{input}"), "case", &mut |ty| {
        Some(random(rng, ty, 1.0).into())
    })?;
    let (mut after, target) = (before.clone(), Target::cpu());
    let (mut fired, mut stopped) = (BTreeSet::new(), BTreeSet::new());
    for name in passes {
        let mut pass = litesmith::pass(name, &target)?;
        pass.paranoid = true;
        litesmith::apply_pass(
            &mut after.functions[0].graph,
            name,
            &pass,
            &mut |Attempt { rule, stopped_by, .. }| {
                stopped_by
                    .map_or_else(|| fired.insert(rule), |reason| stopped.insert((rule, reason)));
            },
        )?;
    }
    verify(&after)?;
    let spared = directive(input, "spares");
    if !directive(input, "fires").iter().all(|rule| fired.contains(rule))
        || spared.iter().any(|rule| fired.contains(rule))
    {
        return Err(
            format!("these rules fired: {fired:?}, and these were stopped: {stopped:?}").into()
        );
    }
    let complete = text::print(&after, Weights::Encoded);
    let parsed = text::parse(&complete, "printed")?;
    assert_eq!(text::print(&parsed, Weights::Encoded), complete, "the text does not parse back");
    compare_runs(&before, &parsed, rng)?;

    let [old, new] = [&before, &after].map(|module| text::print(module, Weights::Omitted));
    let reasons = stopped
        .iter()
        .filter(|(rule, _)| spared.contains(rule))
        .map(|(_, reason)| format!("\n// because {reason}"));
    let shown = if old == new {
        " no change".into()
    } else {
        format!("\n{}", new[HEADER.len()..].trim_end())
    };
    Ok(shown + &reasons.collect::<String>())
}

/// Floats within `spread` of zero, integers from -1 to 4, and open sizes of 3.
fn random(rng: &mut Rng, ty: &Type, spread: f64) -> Tensor {
    let size = |dim: &Dim| dim.with_symbols_at(3).unwrap_or(3) as usize;
    let shape: Vec<usize> = ty.shape.iter().map(size).collect();
    let value = |_| match ty.dtype {
        DType::Bool => f64::from(rng.bool()),
        dtype if dtype.is_float() => (rng.f64() * 2.0 - 1.0) * spread,
        _ => f64::from(rng.i32(-1..5)),
    };
    Tensor::from_f64s(ty.dtype, &shape, &(0..shape.iter().product()).map(value).collect::<Vec<_>>())
}

fn compare_runs(before: &Module, after: &Module, rng: &mut Rng) -> Result<(), Failed> {
    for spread in [1.0, 4.0, 9.0] {
        let inputs: Vec<Tensor> =
            before.functions[0].inputs().map(|(_, ty)| random(rng, ty, spread)).collect();
        let [expected, found] = [before, after]
            .map(|module| litesmith_exec::run(&module.functions[0].graph, inputs.clone()));
        for (expected, found) in expected?.iter().zip(found?) {
            let close = |(a, b): (&f64, f64)| {
                *a == b || (a - b).abs() <= 2e-5 * (spread + a.abs()) || a.is_nan() && b.is_nan()
            };
            let alike = (expected.dtype(), expected.shape()) == (found.dtype(), found.shape());
            if !alike || !expected.to_f64s().iter().zip(found.to_f64s()).all(close) {
                return Err(format!("the result changed from {expected:?} to {found:?}").into());
            }
        }
    }
    Ok(())
}
