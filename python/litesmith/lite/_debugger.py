"""`QuantizationDebugger`: the error that each layer adds, and models with some layers in floats."""

import csv
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any

from .._api import run
from .._calling import call, scratch
from .._errors import OptionError
from .._samples import samples
from ._converter import TFLiteConverter

# The ops of litesmith whose builtin operator is not simply their name in capitals.
_BUILTINS = {
    "average_pool": "AVERAGE_POOL_2D",
    "concat": "CONCATENATION",
    "conv": "CONV_2D",
    "depthwise": "DEPTHWISE_CONV_2D",
    "l2_normalize": "L2_NORMALIZATION",
    "matmul": "BATCH_MATMUL",
    "max_pool": "MAX_POOL_2D",
    "product": "REDUCE_PROD",
    "resize_nearest": "RESIZE_NEAREST_NEIGHBOR",
    "slice": "STRIDED_SLICE",
}
_METRICS = ["num_elements", "stddev", "mean_error", "max_abs_error", "mean_squared_error"]
_Metric = Callable[[Sequence[Any], Sequence[Any]], float]


def _builtin(op: str) -> str:
    return _BUILTINS.get(op, op.upper())


@dataclass
class QuantizationDebugOptions:
    layer_debug_metrics: Mapping[str, Any] | None = None
    model_debug_metrics: Mapping[str, _Metric] | None = None
    layer_direct_compare_metrics: Mapping[str, Any] | None = None
    denylisted_ops: Sequence[str] | None = None
    denylisted_nodes: Sequence[str] | None = None
    fully_quantize: bool = False


class QuantizationDebugger:
    def __init__(
        self,
        quant_debug_model_path: str | None = None,
        quant_debug_model_content: bytes | None = None,
        float_model_path: str | None = None,
        float_model_content: bytes | None = None,
        debug_dataset: Any = None,
        debug_options: QuantizationDebugOptions | None = None,
        converter: TFLiteConverter | None = None,
    ) -> None:
        files = [quant_debug_model_path, quant_debug_model_content]
        if converter is None or any([*files, float_model_path, float_model_content]):
            raise OptionError("give a `converter`, and no files: `litesmith.compare` takes those")
        if not converter.optimizations or converter.representative_dataset is None:
            raise OptionError("the converter needs `optimizations` and a `representative_dataset`")
        self._converter, self._dataset = converter, debug_dataset
        self._calibration = converter._samples()
        self.options = debug_options or QuantizationDebugOptions()
        self.layer_statistics: dict[str, dict[str, float]] = {}
        self.model_statistics: dict[str, float] = {}
        self._rows: list[dict[str, Any]] = []

    def get_nondebug_quantized_model(self) -> bytes:
        """Its inputs and outputs are floats, or with `fully_quantize` int8."""
        edges = "int8" if self.options.fully_quantize else "float32"
        return self._quantized(edges)

    def run(self) -> None:
        if self.options.layer_debug_metrics or self.options.layer_direct_compare_metrics:
            raise OptionError("litesmith cannot honour metrics of your own for layers")
        if self._dataset is None:
            raise OptionError("there is no `debug_dataset` to run")
        # A fitted layer makes up for the errors before it, and would seem wrong by itself.
        quantized = self._quantized("float32", output_format="IR", effort="fast")
        with scratch() as folder:
            paths = [folder / "quantized", folder / "float"]
            for path, model in zip(paths, [quantized, self._float], strict=True):
                path.write_bytes(model)
            words = ["compare", "--layers", "--isolate", *map(str, paths)]
            found = json.loads(call(words, samples(self._dataset)).json)
        layers = [(layer, each["samples"]) for each in found for layer in each["layers"]]
        layers = [(layer, count) for layer, count in layers if layer["scale"] is not None]
        self._rows = [_row(index, *pair) for index, pair in enumerate(layers)]
        self.layer_statistics = {
            row["tensor_name"]: {name: row[name] for name in _METRICS} for row in self._rows
        }
        if metrics := self.options.model_debug_metrics:
            self.model_statistics = self._mean_of(metrics, self._quantized("float32"))

    def layer_statistics_dump(self, file: IO[str]) -> None:
        columns = ["op_name", "tensor_idx", *_METRICS, "scale", "zero_point", "tensor_name"]
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({**row, "tensor_name": _as_text(row["tensor_name"])} for row in self._rows)

    @cached_property
    def _float(self) -> bytes:
        settings = {
            "allow_custom_ops": bool(self._converter.allow_custom_ops),
            "output_format": "IR",
        }
        return self._converter._on_file(partial(self._converter._convert, settings, None))

    def _quantized(self, edges: str, **flags: str) -> bytes:
        settings = self._converter._flags()
        # The deny lists leave layers in floats, which a converter for integers alone would refuse.
        settings["target_ops"].append("TFLITE_BUILTINS")
        settings.update(flags, inference_input_type=edges, inference_output_type=edges)
        with scratch() as folder:
            settings["recipe"] = folder / "recipe.toml"
            settings["recipe"].write_text(self._recipe(), encoding="utf-8")
            convert = partial(self._converter._convert, settings, self._calibration)
            return self._converter._on_file(convert)

    def _recipe(self) -> str:
        names = [name.removeprefix("'") for name in self.options.denylisted_nodes or []]
        entries = [f"name = {json.dumps(name, ensure_ascii=False)}" for name in names]
        ops = {builtin: op for op, builtin in _BUILTINS.items()}
        for builtin in self.options.denylisted_ops or []:
            entries.append(f"op = {json.dumps(ops.get(builtin, builtin.lower()))}\noptional = true")
        return "".join(f"[[layer]]\n{entry}\nskip = true\n" for entry in entries)

    def _mean_of(self, metrics: Mapping[str, _Metric], quantized: bytes) -> dict[str, float]:
        found: dict[str, list[float]] = {name: [] for name in metrics}
        for inputs in self._dataset() if callable(self._dataset) else self._dataset:
            outputs = [list(run(model, inputs).values()) for model in (self._float, quantized)]
            for name, metric in metrics.items():
                found[name].append(float(metric(*outputs)))
        return {name: sum(values) / len(values) for name, values in found.items()}


def _row(index: int, layer: Mapping[str, Any], sample_count: int) -> dict[str, Any]:
    return {
        "op_name": _builtin(layer["op"]),
        "tensor_idx": index,
        "num_elements": layer["elements"] / sample_count,
        "stddev": layer["error_stddev"],
        # The float model comes second, and the error is the quantized one's.
        "mean_error": layer["mean_error"] and -layer["mean_error"],
        "max_abs_error": layer["largest_error"],
        "mean_squared_error": layer["mean_squared_error"],
        "scale": layer["scale"],
        "zero_point": layer["zero_point"],
        "tensor_name": layer["name"],
    }


def _as_text(name: str) -> str:
    """A spreadsheet would take some names for formulas. The deny list takes the mark off again."""
    return "'" + name if name.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else name
