"""A JAX function, as StableHLO."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.export

from . import edges
from .edges import Export, Spec


def export(model: Any, examples: Any, folder: Path) -> Export:
    if isinstance(model, jax.export.Exported):
        (folder / "model.mlirbc").write_bytes(model.mlir_module_serialized)
        return folder / "model.mlirbc", {}
    return export_function(model, edges.specs(examples), folder)


def export_function(function: Callable[..., Any], inputs: list[Spec], folder: Path) -> Export:
    scope, output_names = jax.export.SymbolicScope(), list[str]()

    def size(index: int, axis: int, stated: Any) -> Any:
        # Open first axes are one batch, or else JAX would refuse to combine the inputs.
        symbol = f"size_{index}_{axis}" if axis else "batch"
        is_fixed = isinstance(stated, int)
        return stated if is_fixed else jax.export.symbolic_shape(symbol, scope=scope)[0]

    def flat(*arrays: Any) -> list[Any]:
        outputs = edges.named(function(*arrays))
        output_names[:] = outputs
        return list(outputs.values())

    shapes = [
        jax.ShapeDtypeStruct([size(index, *pair) for pair in enumerate(shape)], dtype)
        for index, (_, shape, dtype) in enumerate(inputs)
    ]
    exported = jax.export.export(jax.jit(flat, keep_unused=True), platforms=["cpu"])(*shapes)
    path, _ = export(exported, None, folder)
    return path, {"input_names": edges.names(inputs), "output_names": output_names}
