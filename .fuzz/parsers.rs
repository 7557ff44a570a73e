//! Feeds the parser that `PARSER` names, in the current folder. `scripts/fuzz` runs this.
#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use litesmith::{Batch, Data, Options, Quantize, Result, RunOptions, Selection, Target};
use litesmith_tflite::{File, Planner, metadata::Metadata};

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("a parser"));

/// Stands between the files of a model that is a folder.
const SEPARATOR: &[u8] = b"\n=next file=\n";
const SAVED_MODEL: [&str; 3] =
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
const KERAS: [&str; 3] = ["config.json", "metadata.json", "model.weights.h5"];

/// The model that goes with data, recipes, targets and statistics.
const LAYER: &str = r#"litesmith-ir 1
func @serving_default(%x: f32[?,4,4,3]) {
  %c = conv %x, f32[2,3,3,3]{0.5}, f32[2]{0.25} from "conv"
  %y = tanh %c from "tanh"
  return %y
}"#;

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    // One run lists every panic: the first input for each is kept, under its place in the source.
    let Err(_) = std::panic::catch_unwind(|| feed(input)) else { return };
    let kept = format!("faults/panic-{}", PLACE.lock().unwrap().replace(['/', ':'], "-"));
    if !Path::new(&kept).exists() {
        fs::write(kept, input).unwrap();
    }
});

// Changing a number or a name keeps a text valid, which changing bytes seldom does.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, room: usize, seed: u32| {
    const NUMBERS: &str = "0 0 1 2 3 7 -1 -2 33 65536 268435456 2147483647 9223372036854775807";
    let mut random = fastrand::Rng::with_seed(seed.into());
    let Some(text) = str::from_utf8(&data[..size]).ok().filter(|_| random.u8(..4) > 0) else {
        return libfuzzer_sys::fuzzer_mutate(data, size, room);
    };
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic() || *byte == b'_');
    let mut tokens = Vec::from_iter(text.as_bytes().chunk_by(|a, b| kind(a) == kind(b)));
    let Some(at) = random.choice(0..tokens.len()) else { return size };
    let alike = tokens.iter().copied().filter(|token| kind(&token[0]) == kind(&tokens[at][0]));
    let mut choices = Vec::from_iter(alike);
    if tokens[at][0].is_ascii_digit() && random.bool() {
        choices = NUMBERS.split(' ').map(str::as_bytes).collect();
    }
    tokens[at] = random.choice(choices).unwrap();
    let changed = tokens.concat();
    let size = changed.len().min(room);
    data[..size].copy_from_slice(&changed[..size]);
    size
});

static PLACE: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());

fn start() {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    fs::create_dir_all("folder/variables").unwrap();
    fs::write("layer.ir", LAYER).unwrap();
    // Statistics name their model by a checksum, so their seed is made here.
    if *PARSER == "statistics" {
        let samples = litesmith::Constant::new(&[1, 4, 4, 3], &[0.5f32; 48]);
        let batch = Batch { arrays: vec![samples], ..Batch::default() };
        let (calibration, seed) = (Some(Data::Rows(batch)), Some("corpus/own".into()));
        convert(Options { calibration, save_statistics: seed, ..quantizing() }).unwrap();
    }
    convert(Options::default()).unwrap();
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}\n{}", std::backtrace::Backtrace::capture());
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        *PLACE.lock().unwrap() = place.rsplit("crates/").next().unwrap_or_default().into();
    }));
}

fn feed(input: &[u8]) -> Result<()> {
    write("input".as_ref(), input);
    match PARSER.as_str() {
        "saved-model" => compile(folder(&SAVED_MODEL, input), &Selection::default()),
        "keras-folder" => compile(folder(&KERAS, input), &Selection::default()),
        "definitions" => {
            let files = folder(&["definitions", "model"], input);
            let definitions = vec![files.join("definitions")];
            compile(&files.join("model"), &Selection { definitions, ..Selection::default() })
        }
        "arrays" => {
            let options = RunOptions { threads: Some(1), ..RunOptions::default() };
            litesmith::run("layer.ir".as_ref(), &"input".into(), &options).map(drop)
        }
        "recipe" => convert(Options { recipe: Some("input".into()), ..Options::default() }),
        "statistics" => convert(Options { statistics: vec!["input".into()], ..quantizing() }),
        "target" => {
            fs::rename("input", "input.toml").unwrap();
            convert(Options { targets: vec!["input.toml".into()], ..Options::default() })
        }
        _ => compile("input".as_ref(), &Selection::default()),
    }
}

/// All of a conversion but the threads and the weights' bytes.
fn compile(model: &Path, selection: &Selection) -> Result<()> {
    let mut module = litesmith::read(model, selection)?;
    let _ = Metadata::of(&module).and_then(|metadata| metadata.attach(&mut module));
    for pass in ["optimize", "floats", "fit", "tune"] {
        litesmith::run_pass(&mut module, pass, &mut |_| ())?;
    }
    litesmith::ir::verify(&module)?;
    Target::cpu().check(&module)?;
    File::new(&module, Planner::Litert).map(drop)
}

fn quantizing() -> Options {
    Options { quantize: Quantize::Int8, ..Options::default() }
}

fn convert(options: Options) -> Result<()> {
    let options = Options { threads: Some(1), ..options };
    litesmith::convert("layer.ir".as_ref(), "out.tflite".as_ref(), &options, &|_| ()).map(drop)
}

fn folder(names: &[&str], mut input: &[u8]) -> &'static Path {
    let folder = Path::new("folder");
    for name in names {
        let end = input.windows(SEPARATOR.len()).position(|bytes| bytes == SEPARATOR);
        let mut file = input[..end.unwrap_or(input.len())].to_vec();
        input = end.map_or(&[], |end| &input[end + SEPARATOR.len()..]);
        if name.ends_with(".index") {
            reseal(&mut file);
        }
        write(&folder.join(name), &file);
    }
    folder
}

/// Truncating a file would make some file systems flush it.
fn write(path: &Path, bytes: &[u8]) {
    let _ = fs::remove_file(path);
    fs::write(path, bytes).unwrap();
}

/// Mends the checksum of an index's entries, at which every mutation would otherwise stop.
fn reseal(index: &mut [u8]) -> Option<()> {
    let end = prost::encoding::decode_varint(&mut &index.last_chunk::<48>()?[..]).ok()?;
    let (block, sum) = index.get_mut(..end as usize)?.split_last_chunk_mut()?;
    *sum = crc_fast::crc32_iscsi(block).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    Some(())
}
