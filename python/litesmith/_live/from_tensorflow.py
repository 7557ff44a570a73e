"""TensorFlow's functions and modules, as a SavedModel."""

from collections.abc import Callable, Mapping
from inspect import getattr_static
from pathlib import Path
from typing import Any

import tensorflow as tf

from . import edges
from .edges import Export, Functions, Spec

DEFAULT = "serving_default"


def export(model: Any, examples: Any, folder: Path) -> Export:
    is_ready = isinstance(model, Functions)
    functions, owner = model if is_ready else (_functions(model, examples), model)
    signatures = {name: _plain(function) for name, function in functions.items()}
    # Saving the user's own object would trace and save all else that hangs from it.
    root = tf.Module()
    root.state = [variable for each in functions.values() for variable in each.variables]
    captured = [tensor for each in functions.values() for tensor in each.captured_inputs]
    # Any other resource is a table, and a captured string may be the path of its vocabulary.
    if sum(tensor.dtype in (tf.resource, tf.string) for tensor in captured) > len(root.state):
        root.owner = owner
    tf.saved_model.save(root, str(folder / "saved_model"), signatures)
    # A SavedModel stores no order.
    first, *others = functions.values()
    return folder / "saved_model", {} if others else {"inputs": list(_inputs(first))}


def traced(function: Callable[..., Any], inputs: list[Spec]) -> Any:
    """A concrete function. Inputs that have no name take those of the parameters."""
    function = function if hasattr(function, "get_concrete_function") else tf.function(function)
    specs = [tf.TensorSpec(shape, dtype, name) for name, shape, dtype in inputs]
    return function.get_concrete_function(*specs)


def _functions(model: Any, examples: Any) -> dict[str, Any]:
    """Concrete functions by signature."""
    if isinstance(model, Mapping):
        return {name: _functions(each, examples)[DEFAULT] for name, each in model.items()}
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        return {DEFAULT: model}
    if examples is None:
        if getattr(model, "input_signature", None) is not None:
            return {DEFAULT: model.get_concrete_function()}
        members = getattr(model, "signatures", None) or {
            name: getattr(model, name)
            for name in dir(model)
            if _has_signature(getattr_static(model, name, None))
        }
        if members:
            return _functions(members if len(members) > 1 else [*members.values()][0], None)
    inputs = edges.specs(examples)
    return {DEFAULT: traced(model.__call__ if isinstance(model, tf.Module) else model, inputs)}


def _has_signature(member: Any) -> bool:
    is_function = isinstance(member, tf.types.experimental.PolymorphicFunction)
    return is_function and member.input_signature is not None


def _inputs(function: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for tensor in function.inputs[: len(function.inputs) - len(function.captured_inputs)]:
        # The placeholder's own name has lost its capitals.
        stated = tensor.op.node_def.attr["_user_specified_name"].s.decode()
        found[stated if stated and stated not in found else tensor.op.name] = tensor
    return found


def _plain(function: Any) -> Any:
    """The same function on flat, named tensors, as a signature needs them."""

    def flat(*tensors: Any) -> dict[str, Any]:
        return edges.named(function._call_flat(list(tensors), function.captured_inputs))

    specs = [
        tf.TensorSpec(each.shape, each.dtype, name) for name, each in _inputs(function).items()
    ]
    return tf.function(flat, autograph=False).get_concrete_function(*specs)
