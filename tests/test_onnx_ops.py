"""Single ONNX operators, in settings that differ in meaning or in how they are converted."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx_support import Fed, case, latest, longs, x
from support import integers, normal, weights

INF, NAN, LONGEST = np.inf, np.nan, np.iinfo(np.int64).max
SPECIAL = np.float32([-INF, -1e30, -2, -1, -0.5, -1e-9, 0, 1e-9, 0.5, 1, 2.5, 30, INF, NAN])
LARGE = np.int64([LONGEST, -LONGEST, 2**53 + 1, -(2**40) - 7, 7, -7, 0, -LONGEST - 1])[:, None]
ARITHMETIC = [
    *[
        case(op, x(3, 4))
        for op in ["Sigmoid", "Softsign", "Mish", "HardSwish", "Selu", "Reciprocal"]
    ],
    case("HardSigmoid", x(3, 4), alpha=0.7, beta=0.3),
    case("Elu", x(3, 4), alpha=0.4),
    case("Celu", x(3, 4), alpha=2.0),
    case("Shrink", x(3, 4), bias=0.2, lambd=0.4),
    case("Gelu", x(3, 4), approximate="tanh"),
    latest("SwiGLU", x(3, 4), x(3, 4, seed=1), alpha=0.5),
    latest("Expm1", Fed(SPECIAL[:-1])),
    latest("Log1p", Fed(SPECIAL)),
    case("IsInf", Fed(SPECIAL), detect_negative=0),
    case("IsNaN", Fed(SPECIAL)),
    case("Clip", x(3, 4), min=-0.5, opset=7),
    case("Clip", x(3, 4), Fed(1.0), Fed(-1.0)),
    case("Clip", Fed(longs(-9, 9, 12)), 0, 6),
    case("Dropout", x(3, 4), 0.3, outputs=2),
    case("Div", Fed(LARGE), Fed([1, 2, 3, -5, 2**31 + 1, -(2**45), LONGEST])),
    case("Div", Fed(integers(-99, 99, 12, dtype=np.int8)), Fed(np.int8(-7))),
    case("Mod", Fed(LARGE[:-1]), Fed([3, -5, 2**31 + 1])),
    latest("Mod", Fed(LARGE), Fed([3, -5, 2**31 + 1]), fmod=1),
    latest("Mod", Fed(np.int32([[-(2**31)], [9], [-9]])), Fed(np.int32([7, -7, -1])), fmod=1),
    *[latest("Mod", Fed(SPECIAL[:, None]), Fed(SPECIAL), fmod=fmod) for fmod in (0, 1)],
    case("Pow", Fed([3, -3, 7, -1]), Fed([33, 5, 0, 1001]), reference=True),
    case("Pow", Fed(np.int32([4, 9, 3])), Fed([0.5, -1.0, 19.0])),
    *[case(f"Bitwise{op}", Fed(LARGE), Fed(LARGE.T // 3)) for op in ("And", "Or", "Xor")],
    case("BitwiseNot", Fed(np.uint8([0, 7, 255]))),
    *[
        latest(
            "BitShift", Fed(values), Fed(values.dtype.type([0, 1, 7, 8, 62, 63, 64])), direction=way
        )
        for way in ("LEFT", "RIGHT")
        for values in (LARGE, np.int8([[-128], [-3], [127]]), np.uint8([[255], [3]]))
    ],
    case("Mean", x(3, 1), x(4), x(1)),
    case("Where", Fed([True, False]), Fed([[1], [2]]), 7),
    case("Cast", Fed([-1.5, 0.0, 0.4, 2.7]), to=TensorProto.BOOL),
    case("CastLike", Fed([-1.5, 0.0, 2.7]), np.int32(0)),
    latest("BitCast", x(3), to=TensorProto.INT32),
]

LAYOUT = [
    case("Reshape", x(2, 3, 4, open_axes=[0, 1]), [0, 0, 2, -1]),
    case("Reshape", x(2, 3, 4), Fed([0, -1])),
    case("Flatten", x(2, 3, 4, open_axes=[0]), axis=3),
    case("Squeeze", x(1, 3, 1)),
    case("Unsqueeze", x(2, 3), axes=[-1, 0], opset=11),
    case("Expand", x(3, 1, open_axes=[0, 1]), [2, 1, 4]),
    case("Expand", x(3, 1), Fed([1, 4])),
    case("Split", x(7, 2, open_axes=[0]), outputs=3, num_outputs=3),
    case("Split", x(2, 6), outputs=2, split=[1, 5], axis=-1, opset=11),
    case("Split", x(6), [0, 6], outputs=2),
    case("Slice", x(5, 6), starts=[1], ends=[-1], axes=[1], opset=9),
    case("Slice", x(5, 6, open_axes=[0]), [-1, -99], [-LONGEST, -99], [0, 1], [-2, -1]),
    case("Slice", x(5, 6), Fed([-3]), Fed([LONGEST]), [-1]),
    case("Shape", x(2, 3, 4, open_axes=[1]), start=-2, end=9),
    case("Size", x(2, 3, open_axes=[1])),
    case("Tile", x(2, 3), Fed([2, 1])),
    case("DepthToSpace", x(2, 12, 2, 3), blocksize=2, mode="CRD"),
    latest("SpaceToDepth", x(2, 3, 4, 6), blocksize=2, mode="CRD"),
    case("ReverseSequence", x(4, 3, 2), Fed([1, 4, 3])),
    case("Trilu", x(2, 4, 5), Fed(-1), upper=0),
    case("Pad", x(3, 4), pads=[1, 0, 0, 2], value=1.5, opset=10),
    case("Pad", x(3, 4), Fed([1, -1, -2, 2]), Fed(2.0)),
    *[case("Pad", x(3, 4), [1, 1, 0, 1], mode=mode) for mode in ("edge", "reflect")],
    *[
        latest("Pad", x(3, 4, open_axes=[0]), [7, 2], None, [0], mode=mode)
        for mode in ("edge", "wrap")
    ],
    case("Pad", x(3, 4), [-4, 0, 3, 0], 2.0, reference=True),
    case("CenterCropPad", x(6, 3), [3, 8]),
    case("ConstantOfShape", Fed([2, 3]), value=numpy_helper.from_array(np.int32([7]))),
    case("EyeLike", x(3, 4), k=-1, dtype=TensorProto.INT64),
    case("Range", Fed(1.0), Fed(4.0), Fed(0.75)),
]

INDEXING = [
    case("Gather", x(3, 4, open_axes=[1]), Fed([[-1, 0], [2, -4]]), axis=1),
    case("GatherElements", x(3, 4, 2), Fed(longs(-4, 3, 2, 5, 2)), axis=1),
    case("GatherND", x(2, 3, 4, 2), Fed(longs(-3, 2, 2, 5, 2)), batch_dims=1),
    *[
        latest(
            "ScatterElements", x(3, 4), Fed([[1, -3, 0], [3, 3, 3]]), x(2, 3), axis=1, reduction=how
        )
        for how in ("add", "mul", "max", "min", "mean")
    ],
    *[
        latest(
            "ScatterND",
            Fed(integers(-9, 9, 4, 2)),
            Fed([[1], [-3], [0]]),
            integers(-9, 9, 3, 2),
            reduction=how,
        )
        for how in ("mul", "max", "mean")
    ],
    latest("ScatterND", Fed([1.0, -INF, 2.0]), Fed([[0]]), [-INF]),
    latest("ScatterND", Fed([-INF, 2.0]), Fed([[1]]), [INF], reduction="max"),
    latest("ScatterND", x(2, 3), Fed(np.zeros((2, 0), np.int64)), x(2, 2, 3), reduction="add"),
    latest("TensorScatter", x(2, 2, 5, 3), x(2, 2, 2, 3), Fed([4, 1]), mode="circular"),
    latest("TensorScatter", x(1, 5, 3), x(1, 2, 3), Fed([2])),
    case("OneHot", Fed([[0, -1], [7, 2]]), 4, [2.0, 5.0], axis=1),
    case("TopK", Fed(integers(0, 3, 6, 4)), Fed([3]), outputs=2, axis=0, largest=0),
    case("TopK", x(3, 5), outputs=2, k=2, opset=9),
    case("NonZero", Fed(integers(0, 1, 3, 4))),
    case("Compress", x(3, 4), Fed([False, True, True]), axis=-1),
    case("Unique", Fed(longs(0, 4, 3, 4)), outputs=4),
    *[case("Unique", Fed(longs(0, 1, 2, 7)), outputs=4, axis=1, sorted=order) for order in (0, 1)],
    latest("Pack", Fed(integers(0, 2, 7, 2, dtype=np.uint8)), radix=3, group_size=5, axis=0),
    latest(
        "Pack", Fed(integers(0, 31, 2, 9, dtype=np.uint8)), bits=5, output_type=TensorProto.UINT32
    ),
    latest("Unpack", Fed(integers(0, 127, 2, 6, dtype=np.uint8)), 17, radix=5, group_size=20),
    *[
        latest("DequantizePacked", Fed(codes), format=f"gguf:{name}", shape=[2, 32])
        for name, size in dict(
            q4_0=18, q4_1=20, q5_0=22, q5_1=24, q8_0=34, q8_1=36, mxfp4=17
        ).items()
        for codes in [integers(0, 239, 2 * size, dtype=np.uint8)]
    ],
]

REDUCTIONS = [
    case("ReduceMean", x(2, 3, 4), axes=[-1, 0], keepdims=0, opset=13),
    case("ReduceL1", x(2, 3), noop_with_empty_axes=1, reference=True),
    case("ReduceL2", Fed(integers(-9, 9, 2, 3)), [1]),
    case("ReduceLogSumExp", Fed([[900.0, 901.0], [-INF, 1.0]]), [1]),
    case("ReduceMin", Fed([[True, False], [True, True]]), [1]),
    case("ReduceMax", x(2, 0), [1]),
    case("ArgMin", Fed(longs(0, 2, 4, 5)), axis=1, select_last_index=1),
    case("CumSum", x(3, 4), -1, exclusive=1, reverse=1),
    latest("CumProd", x(5, 2), 0, exclusive=1, reverse=1),
    latest(
        "LogCumSumExp", Fed([[-INF, -INF, 800.0, 801.0, -900.0], [1.0, INF, 2.0, NAN, 0.0]]), axis=1
    ),
    *[case(op, x(2, 3, 4), opset=11) for op in ("Softmax", "LogSoftmax", "Hardmax")],
    case("Softmax", x(2, 3, 4), axis=0),
    case(
        "LayerNormalization", x(2, 3, 4, open_axes=[0]), normal(3, 4), normal(4), outputs=3, axis=1
    ),
    case("RMSNormalization", x(2, 3, 4), normal(4), opset=23),
    case(
        "BatchNormalization", x(2, 3, 5), normal(3), normal(3, seed=1), normal(3), [1.0, 2.0, 0.5]
    ),
    case("InstanceNormalization", x(2, 3, 4, 5), normal(3), normal(3, seed=1)),
    case(
        "GroupNormalization",
        x(2, 6, 4, 5, open_axes=[2]),
        normal(6),
        normal(6, seed=1),
        num_groups=2,
    ),
    case("MeanVarianceNormalization", x(2, 3, 4, 5)),
    case("LpNormalization", Fed([[0.0, 0.0], [3e-30, 4e-30], [1e30, -2e30]]), reference=True),
    case("GlobalLpPool", x(2, 3, 4, 5), p=3, reference=True),
    case("LRN", x(6, 6, 2, 2), size=4, alpha=0.5, reference=True),
    case("MatMul", x(4), x(2, 4, 3)),
    case("MatMul", Fed(longs(-9, 9, 3, 4)), Fed(longs(-9, 9, 4))),
    case("Gemm", x(4, 3), weights(4, 5), normal(3, 1), transA=1, alpha=0.5, beta=2.0),
    case("Gemm", x(3, 4), x(5, 4), x(5), transB=1),
    case("Einsum", x(2, 3, 4), x(5, 4), equation="...kj,aj"),
    case("Det", x(2, 5, 5)),
    case("Det", Fed([[0.0, 1.0, 2.0], [0.0, 3.0, 4.0], [0.0, 5.0, 7.0]])),
]

IMAGE = x(2, 4, 7, 8)
OPEN_IMAGE = x(2, 4, 7, 8, open_axes=[0, 2, 3])
WINDOWS = [
    case(
        "Conv",
        OPEN_IMAGE,
        weights(6, 2, 3, 2),
        normal(6),
        group=2,
        pads=[1, 0, 2, 1],
        strides=[2, 1],
    ),
    case("Conv", IMAGE, weights(8, 1, 3, 3), group=4, dilations=[2, 1]),
    case("Conv", IMAGE, weights(3, 4, 2, 3), auto_pad="SAME_LOWER", strides=[2, 2]),
    case("Conv", OPEN_IMAGE, weights(3, 4, 2, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
    case("Conv", x(2, 4, 9), x(4, 1, 3), x(4), group=4, pads=[2, 0]),
    case(
        "Conv", x(1, 4, 4, 5, 6), weights(4, 1, 2, 3, 2), group=4, pads=[1] * 6, strides=[2, 1, 2]
    ),
    case("ConvTranspose", OPEN_IMAGE, weights(4, 3, 4, 4), normal(3), strides=[2, 2], pads=[1] * 4),
    case(
        "ConvTranspose",
        IMAGE,
        weights(4, 3, 3, 3),
        normal(3),
        strides=[2, 3],
        pads=[1, 0, 1, 0],
        output_padding=[1, 2],
    ),
    case("ConvTranspose", IMAGE, weights(4, 3, 2, 3), group=2, strides=[3, 2], dilations=[2, 1]),
    case("ConvTranspose", IMAGE, weights(4, 2, 3, 3), strides=[2, 2], output_shape=[14, 14]),
    case("ConvTranspose", IMAGE, weights(4, 2, 1, 1), normal(2), strides=[2, 3]),
    case("ConvTranspose", x(2, 4, 5), weights(4, 2, 3), strides=[2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", x(1, 2, 3, 3, 2), weights(2, 2, 2, 3, 2), strides=[2, 1, 2]),
    latest(
        "CausalConvWithState",
        x(2, 3, 2),
        normal(3, 1, 3),
        normal(3),
        x(2, 3, 4),
        outputs=2,
        dilation=2,
        activation="silu",
    ),
    case("Col2Im", x(2, 12, 9), [4, 5], [2, 3], pads=[1, 0, 1, 0], strides=[2, 1]),
    case(
        "DeformConv",
        IMAGE,
        weights(6, 2, 2, 3),
        x(2, 24, 4, 6),
        normal(6),
        x(2, 12, 4, 6),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 0, 0],
    ),
    *[
        case(op, image, kernel_shape=[3, 2], strides=[2, 3], **setting, **own)
        for op, own in [
            ("MaxPool", {}),
            ("AveragePool", {}),
            ("AveragePool", {"count_include_pad": 1}),
        ]
        for image, setting in [
            (IMAGE, {"pads": [1, 1, 0, 1], "ceil_mode": 1}),
            (OPEN_IMAGE, {"pads": [2, 0, 1, 1], "ceil_mode": 1}),
            (IMAGE, {"auto_pad": "SAME_LOWER"}),
            (IMAGE, {"pads": [1, 1, 1, 1], "dilations": [2, 2]}),
        ]
    ],
    case("MaxPool", x(1, 2, 5, 4, 6), kernel_shape=[2, 3, 2], pads=[1] * 6),
    *[
        case(
            "MaxPool", IMAGE, outputs=2, kernel_shape=[3, 2], pads=[1, 1, 0, 0], storage_order=order
        )
        for order in (0, 1)
    ],
    case("AveragePool", x(2, 3, 9), kernel_shape=[4], strides=[3], ceil_mode=1),
    case("LpPool", IMAGE, kernel_shape=[2, 3], p=3, pads=[1, 1, 0, 1]),
    case("GlobalMaxPool", x(2, 3, 5)),
    case(
        "MaxUnpool",
        x(1, 2, 1, 2),
        Fed([[[[1, 7]], [[12, 10]]]]),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
]

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
BOXES = Fed([[0.5, 1.0, 7.0, 6.5], [-3.0, 2.0, 4.0, 2.2], [2.0, 2.0, 15.0, 12.0]])
CORNERS = np.abs(normal(2, 30, 4))
SAMPLING = [
    *[
        case("Resize", IMAGE, None, *how, mode=mode, coordinate_transformation_mode=transform)
        for mode in ("nearest", "linear", "cubic")
        for transform in TRANSFORMS
        for how in ([[1.0, 1.0, 1.7, 0.6]], [None, [2, 4, 14, 1]])
    ],
    *[
        case("Resize", OPEN_IMAGE, None, [1.0, 1.0, 2.0, 3.0], nearest_mode=how)
        for how in ("floor", "ceil", "round_prefer_ceil")
    ],
    case("Resize", OPEN_IMAGE, None, None, Fed([9, 5]), axes=[2, 3], mode="linear"),
    case("Resize", IMAGE, None, Fed([1.5, 0.5]), axes=[3, 2], mode="linear"),
    case("Resize", IMAGE, None, [1.0, 2.0, 2.0, 1.0], mode="linear"),
    case("Resize", x(2, 3, 5), None, [1.0, 1.0, 2.0], mode="linear"),
    case("Resize", x(1, 2, 3, 4, 2), None, [1.0, 1.0, 2.0, 1.5, 2.0], mode="linear"),
    case("Resize", IMAGE, None, None, [5, 5], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    case(
        "Resize",
        IMAGE,
        None,
        [1.0, 1.0, 0.4, 1.5],
        mode="cubic",
        antialias=1,
        exclude_outside=1,
        reference=True,
    ),
    case(
        "Resize",
        IMAGE,
        [0.2, -0.3, 1.1, 0.8],
        None,
        [4, 5],
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
        reference=True,
    ),
    case("Resize", IMAGE, [1.0, 1.0, 0.6, 1.5], opset=10),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    *[
        case(
            "GridSample",
            IMAGE,
            x(2, 5, 6, 2),
            mode=mode,
            padding_mode=padding,
            align_corners=aligned,
        )
        for mode in ("nearest", "linear", "cubic")
        for padding in ("zeros", "border", "reflection")
        for aligned in (0, 1)
    ],
    case("GridSample", x(2, 2, 3, 4, 5), x(2, 2, 3, 2, 3)),
    case("AffineGrid", x(2, 3, 4), [2, 1, 2, 3, 4], align_corners=1),
    *[
        case(
            "RoiAlign",
            IMAGE,
            BOXES,
            Fed([1, 0, 1]),
            output_height=2,
            output_width=3,
            spatial_scale=0.8,
            mode=mode,
            sampling_ratio=ratio,
        )
        for mode in ("avg", "max")
        for ratio in (0, 2)
    ],
    case("RoiAlign", IMAGE, BOXES, Fed([1, 0, 1]), opset=10),
    case(
        "NonMaxSuppression",
        Fed(CORNERS, [0, 1]),
        x(2, 3, 30, open_axes=[0, 2]),
        [LONGEST],
        [0.2],
        [0.1],
    ),
    case("NonMaxSuppression", Fed(CORNERS), x(2, 3, 30), Fed([4]), [0.1], center_point_box=1),
    case("NonMaxSuppression", Fed(CORNERS), x(2, 3, 30), [4], [0.1], [99.0]),
    case("DFT", x(2, 6, 3, 2), 8, 1, inverse=1),
    latest("DFT", x(2, 5, 2), inverse=1, onesided=1),
    case("STFT", x(2, 40, 1), 6, normal(16)),
    latest("STFT", x(2, 40, 2), 6, None, 10, onesided=0),
    *[case(f"{name}Window", 9, periodic=0) for name in ("Hann", "Hamming", "Blackman")],
    case("MelWeightMatrix", 12, 64, 8000, 50.0, 3900.0),
]


@pytest.mark.parametrize(
    "check", [*ARITHMETIC, *LAYOUT, *INDEXING, *REDUCTIONS, *WINDOWS, *SAMPLING]
)
def test_operator(check):
    check()
