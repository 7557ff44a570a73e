"""JAX writes a program, litesmith converts it, and LiteRT runs the result."""

from pathlib import Path

import jax
import numpy as np
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from support import assert_same, convert, litesmith


def numbered(stem, values):
    return {f"{stem}_{index}": np.asarray(value) for index, value in enumerate(values)}


def flat(function):
    return jax.jit(lambda *inputs: jax.tree.leaves(function(*inputs)), keep_unused=True)


def exported(function, *inputs, open_batch=False, **options):
    (batch,) = jax.export.symbolic_shape("N")
    shapes = [(batch, *x.shape[1:]) if open_batch else x.shape for x in inputs]
    specs = [jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(shapes, inputs, strict=True)]
    return jax.export.export(flat(function), **options)(*specs)


def reprinted(text, **options):
    with make_ir_context():
        return ir.Module.parse(text).operation.get_asm(**options)


def write(form, function, *inputs, **options):
    """Only `lowered` text still has CHLO's own ops."""
    path = Path("model")
    if form == "lowered":
        path.write_text(flat(function).lower(*inputs).as_text())
    elif form == "bytecode":
        path.write_bytes(exported(function, *inputs, **options).mlir_module_serialized)
    else:
        text = exported(function, *inputs, **options).mlir_module()
        is_generic = form == "generic"
        path.write_text(reprinted(text, enable_debug_info=True, print_generic_op_form=is_generic))


def expected(function, *inputs):
    return numbered("output", flat(function)(*inputs))


def executed(*inputs, model="model"):
    np.savez("inputs.npz", **numbered("args", inputs))
    litesmith("run", model, "-i", "inputs.npz", "-o", "outputs.npz")
    return dict(np.load("outputs.npz"))


def check(function, *inputs, form="bytecode", tolerance=2e-5, **options):
    """Compares LiteRT's results and the executor's with JAX's."""
    write(form, function, *inputs, **options)
    converted, wanted = convert(), expected(function, *inputs)
    assert_same(converted(**numbered("args", inputs)), wanted, tolerance)
    assert_same(executed(*inputs), wanted, tolerance)
    return converted
