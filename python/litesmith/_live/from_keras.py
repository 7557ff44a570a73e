"""A Keras model: as its own file if litesmith knows its layers, and else traced by its back end."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from inspect import isroutine
from pathlib import Path
from typing import Any

from .._errors import ModelError
from . import edges
from .edges import Export, Spec


def is_keras_3(model: Any) -> bool:
    return hasattr(model, "stateless_call")


def exports(model: Any, examples: Any, folder: Path) -> Iterator[Export]:
    if is_keras_3(model) and examples is None and _symbolic_inputs(model) and _saves(model, folder):
        yield folder / "keras", {"output_names": list(edges.named(_symbolic_outputs(model)))}

    inputs = _own_specs(model) if examples is None else edges.specs(examples)
    names = [symbol.name for symbol in _symbolic_inputs(model)]
    if len(names) != len(inputs) or isinstance(examples, Mapping):
        names = edges.names(inputs)
    inputs = [each._replace(name=name) for each, name in zip(inputs, names, strict=True)]

    def call(*tensors: Any) -> Any:
        return model(_packed(model, examples, list(tensors)), training=False)

    backend = sys.modules["keras"].backend.backend() if is_keras_3(model) else "tensorflow"
    if backend == "tensorflow":
        from . import from_tensorflow

        signatures = {from_tensorflow.DEFAULT: from_tensorflow.traced(call, inputs)}
        yield from_tensorflow.export(edges.Functions(signatures, model), None, folder)
    elif backend == "jax":
        from . import from_jax

        yield from_jax.export_function(_without_state(model, call), inputs, folder)
    elif backend == "torch":
        from . import from_torch

        yield from_torch.export_call(model, _without_state(model, call), inputs, folder)
    else:
        raise ModelError(
            f"the model has layers of its own, and Keras's {backend} back end cannot trace them; "
            "load it with KERAS_BACKEND set to tensorflow, jax or torch"
        )


def _symbolic_inputs(model: Any) -> list[Any]:
    """A subclassed model has none."""
    return list(getattr(model, "inputs", None) or [])


def _symbolic_outputs(model: Any) -> Any:
    return getattr(model, "output", model.outputs)


def _saves(model: Any, folder: Path) -> bool:
    """A file has no place for the user's code, and would take their `gelu` for Keras's."""
    for layer in model._flatten_layers():
        code = [type(layer), *filter(isroutine, vars(layer).values())]
        if not all(str(each.__module__).startswith("keras.") for each in code):
            return False
    try:
        with warnings.catch_warnings(action="ignore"):
            model.save(folder / "keras", zipped=False)
    except (NotImplementedError, TypeError, ValueError):
        return False
    return True


def _own_specs(model: Any) -> list[Spec]:
    if symbols := _symbolic_inputs(model):
        return [edges.spec(symbol, symbol.name) for symbol in symbols]
    # A subclassed model remembers the shape that it was first called on.
    shape = (model.get_build_config() or {}).get("input_shape")
    if not shape or not all(isinstance(size, int | None) for size in shape):
        return edges.specs(None)
    return [Spec(None, (None, *shape[1:]), getattr(model, "input_dtype", "float32"))]


def _packed(model: Any, examples: Any, tensors: list[Any]) -> Any:
    """In the structure that the model takes."""
    if isinstance(examples, Mapping):
        return dict(zip(examples, tensors, strict=True))
    if not _symbolic_inputs(model):
        return tensors[0] if len(tensors) == 1 else tensors
    by_symbol = dict(zip(map(id, model.inputs), tensors, strict=True))

    def filled(tree: Any) -> Any:
        if isinstance(tree, Mapping):
            return type(tree)((key, filled(tree[key])) for key in tree)  # type: ignore[call-arg]
        is_list = isinstance(tree, list | tuple)
        return [filled(each) for each in tree] if is_list else by_symbol[id(tree)]

    return filled(getattr(model, "input", model.inputs[0]))


def _without_state(model: Any, call: Any) -> Any:
    """These back ends would forget what a call writes to a variable."""
    keras = sys.modules["keras"]

    def checked(*tensors: Any) -> Any:
        with keras.StatelessScope() as scope:
            outputs = call(*tensors)
        if scope.state_mapping:
            raise ModelError(
                "a call changes a variable or draws random numbers, which only Keras's tensorflow "
                "back end can export; use that, or pass the state in and return it"
            )
        return outputs

    return checked
