"""The converter's attributes, and the flags of `litesmith tflite-convert` that they come to."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, ClassVar

from .._errors import OptionError, nearest, warn
from .._native import Samples
from .._options import several, word
from .._samples import samples


class Optimize(Enum):
    DEFAULT = auto()
    OPTIMIZE_FOR_SIZE = auto()
    OPTIMIZE_FOR_LATENCY = auto()
    EXPERIMENTAL_SPARSITY = auto()


class OpsSet(Enum):
    TFLITE_BUILTINS = auto()
    SELECT_TF_OPS = auto()
    TFLITE_BUILTINS_INT8 = auto()
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = auto()
    EXPERIMENTAL_STABLEHLO_OPS = auto()


class RepresentativeDataset:
    def __init__(self, input_gen: Callable[[], Iterable[Any]]) -> None:
        self.input_gen = input_gen


class _Attributes:
    """Knows every attribute that TensorFlow's class has, so that none is ignored by mistake."""

    # These choose among TensorFlow's own ways to a result, or ask for what litesmith always does.
    _WITHOUT_EFFECT: ClassVar[list[str]] = []
    # These cannot be honoured once they are set.
    _REFUSED: ClassVar[list[str]] = []

    def __setattr__(self, name: str, value: Any) -> None:
        known = [*dir(type(self)), *self._WITHOUT_EFFECT, *self._REFUSED]
        if name not in known:
            warn(f"`{name}` is no setting, and changes nothing{nearest(name, known)}")
        super().__setattr__(name, value)

    def _check(self) -> None:
        for name in self._REFUSED:
            if vars(self).get(name):
                raise OptionError(f"litesmith cannot honour `{name}`; leave it unset")


class TargetSpec(_Attributes):
    supported_ops: Any = None
    supported_types: Any = None
    _WITHOUT_EFFECT = ["experimental_select_user_tf_ops"]
    _REFUSED = [
        "experimental_supported_backends",
        "_experimental_custom_op_registerers",
        "_experimental_supported_accumulation_type",
    ]

    def __init__(
        self,
        supported_ops: Any = None,
        supported_types: Any = None,
        experimental_select_user_tf_ops: Any = None,
        experimental_supported_backends: Any = None,
    ) -> None:
        self.supported_ops = {OpsSet.TFLITE_BUILTINS} if supported_ops is None else supported_ops
        self.supported_types = set() if supported_types is None else supported_types
        self.experimental_select_user_tf_ops = experimental_select_user_tf_ops
        self.experimental_supported_backends = experimental_supported_backends


class Settings(_Attributes):
    """Enums and types may be litesmith's, TensorFlow's or NumPy's."""

    optimizations: Any = None
    representative_dataset: Any = None
    target_spec: Any = None
    inference_type: Any = None
    inference_input_type: Any = None
    inference_output_type: Any = None
    allow_custom_ops = False
    unfold_batchmatmul = False
    quantized_input_stats: Any = None
    default_ranges_stats: tuple[float, float] | None = None
    post_training_quantize = False
    _experimental_disable_per_channel = False
    _experimental_disable_per_channel_quantization_for_dense_layers = False
    _experimental_variable_quantization = False
    _experimental_full_integer_quantization_bias_type: Any = None

    _WITHOUT_EFFECT = [
        "canonicalizing_inf_as_min_max_float",
        "drop_control_dependency",
        "exclude_conversion_metadata",
        "experimental_enable_resource_variables",
        "experimental_lower_to_saved_model",
        "experimental_new_converter",
        "experimental_new_dynamic_range_quantizer",
        "experimental_new_quantizer",
        "model_origin_framework",
        "_experimental_allow_all_select_tf_ops",
        "_experimental_default_to_single_batch_in_tensor_list_ops",
        "_experimental_enable_composite_direct_lowering",
        "_experimental_enable_dynamic_update_slice",
        "_experimental_fold_fp16_resource_casts",
        "_experimental_guarantee_all_funcs_one_use",
        "_experimental_lower_tensor_list_ops",
        "_experimental_new_quantizer",
    ]
    _REFUSED = [
        "change_concat_input_ranges",
        "conversion_summary_dir",
        "debug_dir",
        "dump_graphviz_dir",
        "dump_graphviz_video",
        "elide_elementsattrs_if_larger",
        "enable_debug",
        "enable_timing",
        "experimental_stablehlo_quantizer_config",
        "experimental_use_stablehlo_quantizer",
        "ir_dump_dir",
        "ir_dump_func_regex",
        "ir_dump_pass_regex",
        "legalize_custom_tensor_list_ops",
        "print_ir_after",
        "print_ir_before",
        "print_ir_module_scope",
        "reorder_across_fake_quant",
        "saved_model_dir",
        "serialize_debug_metadata",
        "_experimental_calibrate_only",
        "_experimental_disable_fuse_mul_and_fc",
        "_experimental_low_bit_qat",
        "_experimental_preserve_assert_op",
        "_experimental_qdq_conversion_mode",
        "_experimental_quantization_options",
        "_experimental_reduce_type_precision",
        "_experimental_sparsify_model",
        "_experimental_strict_qdq",
        "_experimental_tf_quantization_mode",
        "_experimental_unfold_large_splat_constant",
        "_experimental_unsafe_fuse_dynamic_shaped_broadcast",
        "_experimental_unsafe_single_batch_rank_reduction",
        "_experimental_use_buffer_offset",
    ]

    def __init__(self) -> None:
        self.optimizations, self.target_spec, self.quantized_input_stats = set(), TargetSpec(), {}

    def _samples(self) -> Samples | None:
        dataset = self.representative_dataset
        return samples(getattr(dataset, "input_gen", dataset))

    def _flags(self) -> dict[str, Any]:
        self._check()
        # TensorFlow's own TargetSpec has the same attributes.
        spec = TargetSpec()
        vars(spec).update(vars(self.target_spec))
        spec._check()
        optimizations = _among("optimizations", self.optimizations, list(Optimize)[:-1])
        ops = _among("supported_ops", spec.supported_ops, list(OpsSet)[:-1])
        types = _among("supported_types", spec.supported_types, ["float32", "float16", "int8"])
        low, high = self.default_ranges_stats or (None, None)
        return {
            "post_training_quantize": bool(optimizations or self.post_training_quantize)
            and types != {"float32"},
            "quantize_to_float16": "float16" in types and "int8" not in types,
            "target_ops": [OpsSet.TFLITE_BUILTINS_INT8] if types == {"int8"} else sorted(ops),
            "inference_type": self.inference_type,
            "inference_input_type": self.inference_input_type,
            "inference_output_type": self.inference_output_type,
            "allow_custom_ops": bool(self.allow_custom_ops),
            "unfold_batchmatmul": bool(self.unfold_batchmatmul),
            "default_ranges_min": low,
            "default_ranges_max": high,
            "disable_per_channel": bool(self._experimental_disable_per_channel),
            "disable_per_channel_quantization_for_dense_layers": bool(
                self._experimental_disable_per_channel_quantization_for_dense_layers
            ),
            "variable_quantization": bool(self._experimental_variable_quantization),
            "full_integer_quantization_bias_type": (
                self._experimental_full_integer_quantization_bias_type
            ),
        }


def _among(setting: str, values: Any, honoured: list[Any]) -> set[str]:
    names = {word(value) for value in several(values or [])}
    for name in sorted(names - {word(value) for value in honoured}):
        raise OptionError(f"litesmith cannot honour {name} in `{setting}`")
    return names
