//! LiteRT Micro's reference kernels: what each takes from the arena in a 64-bit build, and which
//! may write over an input. `tests/test_micro_memory.py` holds these figures to the real runtime.

use litesmith_ir::DType;
use litesmith_ir::ops::Setting;

use super::ALIGNMENT;
use crate::schema::Builtin;
use crate::schema::builtins::*;
use crate::write::model::{Code, Operator, Subgraph, Tensor, stored_shape};

/// A tensor's record while the model runs.
pub const TENSOR_RECORD: u64 = 24;

/// What a kernel's result may do with the memory of an input of its own size and element width.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    Never,
    /// It has the first input's bytes.
    View,
    /// It may replace any of this many leading inputs: no element is read after it is written.
    Overwrite(usize),
}

pub struct Kernel {
    /// The size and the alignment of its parsed options.
    pub options: (u64, u64),
    /// What it keeps for itself, whatever its operands are.
    pub state: u64,
    pub reuse: Reuse,
}

pub fn kernel(builtin: Builtin) -> Option<Kernel> {
    use Reuse::*;
    const NONE: (u64, u64) = (0, 1);
    let (options, state, reuse) = match builtin {
        RESHAPE | SQUEEZE => ((36, 4), 0, View),
        EXPAND_DIMS => (NONE, 0, View),

        CEIL | COS | EXP | FLOOR | LOG | LOGICAL_NOT | NEG | ROUND | SIN | SQRT | SQUARE
        | DYNAMIC_UPDATE_SLICE => (NONE, 0, Overwrite(1)),
        ABS | PRELU | RELU | RSQRT => (NONE, 28, Overwrite(1)),
        ELU => (NONE, 256, Overwrite(1)),
        HARD_SWISH => (NONE, 20, Overwrite(1)),
        LEAKY_RELU => ((4, 4), 24, Overwrite(1)),
        LOGISTIC | TANH => (NONE, 16, Overwrite(1)),
        QUANTIZE => (NONE, 32, Overwrite(1)),
        RELU6 => (NONE, 8, Overwrite(1)),
        SOFTMAX => ((4, 4), 80, Overwrite(1)),
        FLOOR_DIV | FLOOR_MOD | LOGICAL_AND | LOGICAL_OR | MAXIMUM | MINIMUM => {
            (NONE, 0, Overwrite(2))
        }
        ADD => ((8, 4), 60, Overwrite(2)),
        ADD_N => (NONE, 0, Overwrite(usize::MAX)),
        DIV => ((4, 4), 28, Overwrite(2)),
        MUL => ((4, 4), 36, Overwrite(2)),
        SQUARED_DIFFERENCE => (NONE, 112, Overwrite(2)),
        SUB => ((8, 4), 52, Overwrite(2)),
        SELECT_V2 => (NONE, 1, Overwrite(3)),

        BATCH_TO_SPACE_ND | BROADCAST_ARGS | BROADCAST_TO | EMBEDDING_LOOKUP | FILL | GATHER_ND
        | LOG_SOFTMAX | READ_VARIABLE | REVERSE_V2 | SLICE | TRANSPOSE | ZEROS_LIKE => {
            (NONE, 0, Never)
        }
        ARG_MAX | ARG_MIN | DEPTH_TO_SPACE | SHAPE | SPACE_TO_DEPTH | SPLIT | SPLIT_V => {
            ((4, 4), 0, Never)
        }
        CAST | GATHER | PACK | UNPACK => ((8, 4), 0, Never),
        CUMSUM | RESIZE_BILINEAR | RESIZE_NEAREST_NEIGHBOR => ((2, 1), 0, Never),
        DEQUANTIZE | EQUAL | GREATER | GREATER_EQUAL | LESS | LESS_EQUAL | NOT_EQUAL => {
            (NONE, 32, Never)
        }
        ASSIGN_VARIABLE | SPACE_TO_BATCH_ND => (NONE, 4, Never),
        AVERAGE_POOL_2D | L2_POOL_2D | MAX_POOL_2D => ((40, 4), 32, Never),
        BATCH_MATMUL => ((3, 1), 32, Never),
        CALL_ONCE => ((4, 4), 8, Never),
        CONCATENATION => ((8, 4), 80, Never),
        CONV_2D | DEPTHWISE_CONV_2D => ((28, 4), 80, Never),
        FULLY_CONNECTED => ((32, 8), 72, Never),
        IF | WHILE => ((8, 4), 8, Never),
        L2_NORMALIZATION => ((4, 4), 4, Never),
        MEAN | REDUCE_ALL | REDUCE_MAX | REDUCE_MIN | SUM => ((1, 1), 44, Never),
        MIRROR_PAD => ((4, 4), 20, Never),
        PAD | PADV2 => (NONE, 56, Never),
        STRIDED_SLICE => ((24, 4), 84, Never),
        SVDF => ((12, 4), 36, Never),
        TRANSPOSE_CONV => ((20, 4), 88, Never),
        UNIDIRECTIONAL_SEQUENCE_LSTM => ((16, 4), 688, Never),
        VAR_HANDLE => ((16, 8), 4, Never),
        _ => return None,
    };
    Some(Kernel { options, state, reuse })
}

/// For a kernel that reads each element or step of its input before it writes that of its result:
/// how far before the input the result may start, so that writing never catches up with reading.
pub fn lead(subgraph: &Subgraph, operator: &Operator) -> Option<u64> {
    let input = subgraph.tensor(*operator.inputs.first()?)?;
    let result = subgraph.tensor(*operator.outputs.first()?)?;
    let trails = matches!(
        (operator.code.0, input.ty.dtype, result.ty.dtype),
        (UNIDIRECTIONAL_SEQUENCE_LSTM, ..)
            // A compiler must allow for bytes that overlap floats, but not for wider integers.
            | (QUANTIZE, DType::F32, DType::I8)
            | (DEQUANTIZE, DType::I8, DType::F32)
    );
    let growth = result.stored_bytes().saturating_sub(input.stored_bytes());
    trails.then_some(growth.next_multiple_of(ALIGNMENT))
}

/// Whether the kernel works out its result's shape by itself, in place of the stored one.
pub fn infers_shape(builtin: Builtin) -> bool {
    [BATCH_MATMUL, DEPTH_TO_SPACE, EMBEDDING_LOOKUP, GATHER, GATHER_ND, SPACE_TO_DEPTH]
        .contains(&builtin)
}

/// The size of a list of `count` 32-bit numbers, with its length.
pub fn list_bytes(count: usize) -> u64 {
    4 + 4 * count as u64
}

/// What a kernel asks for when it sees its operands.
#[derive(Default)]
pub struct Requests {
    /// Kept for good.
    pub lasting: Vec<u64>,
    /// Needed only while it runs.
    pub scratch: Vec<u64>,
}

/// Operands that the kernel would refuse get no requests.
pub fn requests(subgraph: &Subgraph, operator: &Operator) -> Requests {
    requests_of_valid(subgraph, operator).unwrap_or_default()
}

fn requests_of_valid(subgraph: &Subgraph, operator: &Operator) -> Option<Requests> {
    let input = |place: usize| subgraph.tensor(*operator.inputs.get(place)?);
    let extent = |tensor: &Tensor, axis| stored_shape(&tensor.ty).nth(axis).map(|size| size as u64);
    let is_set = |name| operator.options.get(name).and_then(Setting::integer).unwrap_or(0) != 0;
    let (builtin, first) = (operator.code.0, input(0)?);
    let result = subgraph.tensor(*operator.outputs.first()?)?;
    let (dtype, rank) = (result.ty.dtype, first.ty.rank() as u64);
    let is_narrow = matches!(dtype, DType::I8 | DType::I16);
    let (mut lasting, mut scratch) = (Vec::new(), Vec::new());
    match builtin {
        CONV_2D | DEPTHWISE_CONV_2D | FULLY_CONNECTED | TRANSPOSE_CONV => {
            let filter = input(1)?;
            let grid = filter.ty.quantization.as_deref();
            // A multiplier and a shift for each channel, which convolutions take in floats too.
            if builtin != FULLY_CONNECTED || grid.is_some_and(|grid| grid.scales.len() > 1) {
                let axis = if builtin == DEPTHWISE_CONV_2D { 3 } else { 0 };
                lasting.extend([4 * extent(filter, axis)?; 2]);
            }
            scratch.extend(grid.and_then(|grid| grid.bits).map(|_| filter.stored_bytes()));
            // Sums are four times as wide as the result.
            scratch.extend(
                (builtin == TRANSPOSE_CONV && is_narrow).then(|| 4 * result.stored_bytes()),
            );
        }
        BATCH_MATMUL => {
            lasting.extend(is_narrow.then_some(28));
            for (operand, is_turned) in [(first, is_set("adj_x")), (input(1)?, !is_set("adj_y"))] {
                if is_turned {
                    let shape = list_bytes(operand.ty.rank());
                    lasting.extend([TENSOR_RECORD, shape, operand.stored_bytes()]);
                }
            }
        }
        MEAN | REDUCE_ALL | REDUCE_MAX | REDUCE_MIN | SUM => {
            let sums = is_narrow && matches!(builtin, MEAN | SUM);
            scratch.extend(sums.then(|| 4 * result.stored_elements()));
            scratch.extend([4 * rank, 4 * input(1)?.stored_elements()]);
        }
        MIRROR_PAD => scratch.extend([4 * rank; 2]),
        ADD_N => {
            // A pointer to each input.
            scratch.push(8 * operator.inputs.len() as u64);
            lasting.extend(is_narrow.then_some(48));
        }
        CUMSUM if is_narrow => lasting.push(36),
        EMBEDDING_LOOKUP => lasting.push(12),
        LOG_SOFTMAX if is_narrow => lasting.push(40),
        // Two tables of 513 entries.
        SOFTMAX if first.ty.dtype == DType::I16 => lasting.extend([1026; 2]),
        SVDF => {
            scratch.push(extent(first, 0)?.saturating_mul(4 * extent(input(1)?, 0)?));
            scratch.extend(is_narrow.then(|| 4 * result.stored_elements()));
        }
        // One buffer like the cell's state for each gate.
        UNIDIRECTIONAL_SEQUENCE_LSTM => scratch.extend([input(19)?.stored_bytes(); 4]),
        _ => {}
    }
    lasting.extend(infers_shape(builtin).then(|| list_bytes(result.ty.rank())));
    Some(Requests { lasting, scratch })
}

/// The method of `MicroMutableOpResolver` that adds an operator, if the runtime has its kernel.
pub fn resolver_method((builtin, custom): &Code) -> Option<String> {
    match custom.as_ref().map(|(name, _)| name.as_str()) {
        Some("CIRCULAR_BUFFER") => return Some("AddCircularBuffer".into()),
        Some("TFLite_Detection_PostProcess") => return Some("AddDetectionPostprocess".into()),
        _ => kernel(*builtin)?,
    };
    let capitalized = |word: &str| match word {
        "2D" | "LSTM" => word.into(),
        "CUMSUM" => "CumSum".into(),
        "MATMUL" => "MatMul".into(),
        "PADV2" => "PadV2".into(),
        _ => word[..1].to_owned() + &word[1..].to_lowercase(),
    };
    Some(format!("Add{}", builtin.name().split('_').map(capitalized).collect::<String>()))
}
