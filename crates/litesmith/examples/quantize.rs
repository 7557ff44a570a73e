//! Quantizes the model in `examples/shapes` on images that it draws itself, and classifies one.
//!
//!     cargo run --release --example quantize -- examples/shapes/saved_model shapes.tflite

use std::path::PathBuf;

use litesmith::{Batch, Constant, Data, Event, Options, Quantize, RunOptions};

const SIDE: usize = 24;

/// A bright square in the middle of a dark image, for each of these half widths.
fn squares(radii: &[usize]) -> Data {
    let pixel = |radius: usize, index: usize| {
        let distance = (index / SIDE).abs_diff(SIDE / 2).max((index % SIDE).abs_diff(SIDE / 2));
        if distance <= radius { 255.0f32 } else { 0.0 }
    };
    let image = |&radius: &usize| (0..SIDE * SIDE).map(move |index| pixel(radius, index));
    let pixels = Vec::from_iter(radii.iter().flat_map(image));
    let images = Constant::new(&[radii.len(), SIDE, SIDE, 1], &pixels);
    Data::Rows(Batch { arrays: vec![images], ..Batch::default() })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let paths = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [model, output] = &paths[..] else { return Err("give a model and an output".into()) };

    let options = Options {
        quantize: Quantize::Int8,
        calibration: Some(squares(&[3, 4, 5, 7, 8, 9])),
        ..Options::default()
    };
    let summary = litesmith::convert(model, output, &options, &|event| {
        if let Event::Warning(warning) = event {
            eprintln!("warning: {warning}");
        }
    })?;
    println!("{} bytes became {}", summary.bytes_before, summary.bytes_after);

    for (name, scores) in litesmith::run(output, &squares(&[6]), &RunOptions::default())?.outputs {
        println!("{name}: {:.3?}", scores.values::<f32>());
    }
    Ok(())
}
