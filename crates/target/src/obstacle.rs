//! Why a device cannot run an op as it stands, and how to say that.

use litesmith_ir::{DType, Diagnostic, Op, error};

use crate::Release;
use crate::needs::{Limit, Need};

const FIX_SIZES: &str = "fix open sizes with `--input-shape`";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    NoKernel,
    /// An element type, and whether it has a grid.
    Type(DType, bool),
    HighRank(usize),
    LowRank(usize),
    Limit(Limit, usize),
    Need(Need),
    ChangingShape,
    /// The first release that has the kernel.
    TooNew(Release),
    /// Completes "no kernel for this op ...".
    Form(&'static str),
}

impl Obstacle {
    pub fn describe(self, op: &Op) -> Diagnostic {
        let name = match op {
            Op::Kept(op) if self == Self::NoKernel => op.form.name(),
            _ => op.name(),
        };
        match self {
            Self::NoKernel => error!("no kernel for {name}").help_if(
                matches!(op, Op::AllReduce(_)),
                "write StableHLO, or export the model for one device",
            ).help_if(matches!(op, Op::Shape(_) | Op::ExpandDims(_) | Op::Squeeze(_)), FIX_SIZES),
            Self::Type(dtype, true) => error!("no kernel for {name} on quantized {dtype}")
                .help("quantize the float model for this target"),
            Self::Type(DType::F32, _) => error!("no kernel for {name} on f32")
                .help("a device without floats needs `--quantize int8 --io-type int8`"),
            Self::Type(dtype, _) => {
                error!("no kernel for {name} on {dtype}").help("cast to float32 or int32 in the model")
            }
            Self::HighRank(most) => error!("no kernel for {name} above rank {most}")
                .help("merge axes with a reshape in the model"),
            Self::LowRank(least) => error!("no kernel for {name} below rank {least}"),
            Self::Limit(limit, most) => error!("no kernel for {name} with {} over {most}", limit.noun()),
            Self::Need(need) => error!("no kernel for {name} {}", need.otherwise()),
            Self::ChangingShape => error!("no kernel for {name} with sizes that are computed as it runs")
                .help(FIX_SIZES),
            Self::TooNew(first) => error!("no kernel for this {name} before release {first}")
                .help("raise `--runtime-version`"),
            Self::Form(form) => error!("no kernel for {name} {form}"),
        }
    }
}
