"""A PyTorch module, as ONNX."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

import torch

from .._errors import ModelError
from . import edges
from .edges import Export, Spec

# PyTorch takes a size of 0 or 1 for a fixed one.
_OPEN_SIZE = 2


def export(model: Any, examples: Any, folder: Path) -> Export:
    inputs = edges.specs(examples)
    parameters = signature(model.forward).parameters.values()
    own = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    if isinstance(examples, dict) and set(examples) <= set(own):
        return export_call(
            model, lambda *xs: model(**dict(zip(examples, xs, strict=True))), inputs, folder
        )
    for index, name in enumerate(own[: len(inputs)]):
        inputs[index] = inputs[index]._replace(name=inputs[index].name or name)
    return export_call(model, model, inputs, folder)


def export_call(model: Any, call: Callable[..., Any], inputs: list[Spec], folder: Path) -> Export:
    """`call` takes the inputs, and runs `model`."""
    output_names: list[str] = []

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *tensors: Any) -> tuple[Any, ...]:
            outputs = edges.named(call(*tensors))
            output_names[:] = outputs
            return tuple(outputs.values())

    flat, modes = Flat(), [(module, module.training) for module in model.modules()]
    flat.model = model
    tensors = [
        torch.zeros(
            [_OPEN_SIZE if size is None else size for size in shape], dtype=getattr(torch, dtype)
        )
        for _, shape, dtype in inputs
    ]
    open_axes = [
        {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(each.shape) if size is None}
        for each in inputs
    ]
    try:
        program = torch.onnx.export(
            flat.eval(),
            tuple(tensors),
            input_names=edges.names(inputs),
            dynamic_shapes=(tuple(open_axes),) if any(open_axes) else None,
            dynamo=True,
            verbose=False,
        )
    finally:
        for module, was_training in modes:
            module.training = was_training
    if changed := program.exported_program.graph_signature.buffers_to_mutate:
        raise ModelError(
            f"a call changes {', '.join(changed.values())}, and ONNX has no place for state; "
            "pass it in and return it"
        )
    program.save(folder / "model.onnx")
    return folder / "model.onnx", {"output_names": output_names}
