//! What a conversion should do.

use std::path::{Path, PathBuf};

use litesmith_ir::{DType, Dim, error};

use crate::{Images, Result, Selection};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub selection: Selection,
    /// By default, what the output's extension says.
    pub format: Option<Format>,
    pub quantize: Quantize,
    /// An `.npz` file keyed by input name or an `.npy` file, with a sample per row; or a folder of
    /// these or of images.
    pub calibration: Option<PathBuf>,
    pub images: Images,
    /// Make channels-first image inputs and outputs channels-last.
    pub channels_last: bool,
    /// Read the file back and run it beside the source, before it replaces the output.
    pub verify: bool,
    pub io_type: IoType,
    /// By default, one for each core. The output does not depend on it.
    pub threads: Option<usize>,
}

/// Declares an option's values with the names that users type.
macro_rules! choices {
    ($($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident $name:literal),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $enum {
            $($(#[$doc])* $variant),*
        }

        impl $enum {
            pub const CHOICES: &[(&str, Self)] = &[$(($name, Self::$variant)),*];
        }
    )*};
}

pub(crate) use choices;

choices! {
 Format {
        Tflite "tflite",
        /// litesmith's own text form, with all weights.
        Ir "ir",
    }
    #[derive(Default)]
    Quantize {
        #[default]
        None "none",
        /// Weights and activations in int8, with ranges measured on calibration data.
        Int8 "int8",
    }
    /// The type that a quantized model's float inputs and outputs get.
    #[derive(Default)]
    IoType {
        #[default]
        Float32 "float32",
        Int8 "int8",
        Uint8 "uint8",
    }
}

impl IoType {
    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::Float32 => DType::F32,
            Self::Int8 => DType::I8,
            Self::Uint8 => DType::U8,
        }
    }
}

impl Options {
    /// Refuses options that contradict each other, so that none is silently ignored.
    pub(crate) fn check(&self) -> Result<()> {
        match (self.quantize, &self.calibration, self.io_type) {
            (Quantize::Int8, None, _) => Err(error!("int8 needs calibration data").help(
                "pass `--calibration data.npz`, with some typical inputs under each input's name",
            )),
            (Quantize::None, Some(_), _) => {
                Err(error!("calibration data is only used to quantize")
                    .help("add `--quantize int8`"))
            }
            (Quantize::None, _, IoType::Int8 | IoType::Uint8) => {
                Err(error!("only a quantized model can have integer inputs and outputs")
                    .help("add `--quantize int8`"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn format_for(&self, output: &Path) -> Result<Format> {
        let extension = output.extension().unwrap_or_default();
        let named = Format::CHOICES.iter().find(|(name, _)| extension.eq_ignore_ascii_case(name));
        self.format.or(named.map(|&(_, format)| format)).ok_or_else(|| {
            error!("cannot tell from its name which format {} should have", output.display())
                .help("end it in `.tflite` or `.ir`, or pass `--to`")
        })
    }
}

/// Parses a finite number, which may be a fraction such as `1/255`.
pub fn parse_number(text: &str) -> Result<f32> {
    let (top, bottom) = text.split_once('/').unwrap_or((text, "1"));
    let parts = top.trim().parse::<f64>().ok().zip(bottom.trim().parse::<f64>().ok());
    let number =
        parts.map(|(top, bottom)| (top / bottom) as f32).filter(|number| number.is_finite());
    number.ok_or_else(|| error!("`{text}` is not a finite number"))
}

/// Parses `NAME=1,?,<=512,3`: sizes that are fixed, open, or open up to a bound.
pub fn parse_input_shape(text: &str) -> Result<(String, Vec<Dim>)> {
    // The last `=` may belong to a bound.
    let split = text.match_indices('=').map(|(at, _)| at).rfind(|&at| !text[..at].ends_with('<'));
    let split = split.ok_or_else(|| error!("expected NAME=SIZES, as in x=1,?,3"))?;
    let (name, sizes) = (&text[..split], &text[split + 1..]);
    let number = |text: &str| {
        text.parse::<u32>()
            .map(i64::from)
            .map_err(|_| error!("`{text}` is no size, `?` or `<=size`"))
    };
    let size = |text: &str| match text.strip_prefix("<=") {
        Some(bound) => Ok(Dim::symbol("bounded", Some(number(bound)?))),
        None if matches!(text, "?" | "-1" | "None") => Ok(Dim::Unknown),
        None => number(text).map(Dim::Fixed),
    };
    Ok((name.into(), sizes.split_terminator(',').map(str::trim).map(size).collect::<Result<_>>()?))
}

#[cfg(test)]
#[test]
fn input_shapes_parse() {
    let (name, shape) = parse_input_shape("a=b=1, ?,<=512").unwrap();
    assert_eq!(
        (name.as_str(), &shape[..2], shape[2].bound()),
        ("a=b", &[Dim::Fixed(1), Dim::Unknown][..], Some(512))
    );
    assert_eq!(parse_input_shape("scalar=").unwrap().1, []);
    assert!(parse_input_shape("x=1,,2").is_err() && parse_input_shape("1,<=2").is_err());
}
