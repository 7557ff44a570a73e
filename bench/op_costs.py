"""Measures what each kind of op costs on LiteRT, and prints the cpu target's table of costs.

    .venv/bin/python bench/op_costs.py > crates/target/devices/cpu-costs.toml

Each op runs alone on one thread, on a tensor that stays in the cache. Needs a quiet machine.
"""

import base64
import math
import os
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

RELEASE = Path(__file__).parent.parent / "target/release/litesmith"
BINARY = Path(os.environ.get("LITESMITH", RELEASE)).resolve()
SHAPE = (1, 32, 32, 64)
ELEMENTS = math.prod(SHAPE)
KINDS = ("float", "quantized")
RNG = np.random.default_rng(0)


def weights(*shape: int) -> str:
    numbers = RNG.normal(size=shape).astype("<f4")
    return f'f32{list(shape)}{{"{base64.b64encode(numbers.tobytes()).decode()}"}}'


# Each op's operands, and its multiply-adds for each element of the input.
PRODUCTS = {
    "conv": (f"%x, {weights(64, 3, 3, 64)}, {weights(64)} {{padding = same}}", 9 * 64),
    "depthwise": (f"%x, {weights(1, 3, 3, 64)}, {weights(64)} {{padding = same}}", 9),
    "fully_connected": (f"%x, {weights(256, 64)}, {weights(256)}", 256),
    "matmul": ("%x, %z {transpose_rhs = true}", 32),
}
UNARY = "relu tanh logistic hard_swish gelu gelu_tanh exp log rsqrt elu softmax log_softmax"
OTHERS = {
    **dict.fromkeys(UNARY.split(), "%x"),
    **dict.fromkeys(["add", "mul", "div", "maximum", "pow"], "%x, %z"),
    **dict.fromkeys(["mean", "sum", "reduce_max"], "%x {axes = [1,2]}"),
    **dict.fromkeys(["max_pool", "average_pool"], "%x {size = [2,2], stride = [2,2]}"),
    "transpose": "%x {order = [0,3,1,2]}",
    "reshape": "%x, [-1,64]",
    "slice": "%x, [0,1,1,0], [1,32,32,64], [1,1,1,1]",
    "pad": "%x, i32[4,2]{0,0,1,0,0,0,0,0}, 0.0",
    "cumsum": "%x {axis = 1}",
}


def nanoseconds(op: str, operands: str, shape: tuple[int, ...], quantized: bool) -> float | None:
    """The best time of one call, or None if the op has no integer kernel."""
    names = ["x", "z"] if "%z" in operands else ["x"]
    inputs = ", ".join(f"%{name}: f32{list(shape)}" for name in names)
    body = f"%y = {op} {operands}\nreturn %y"
    Path("op.ir").write_text(f"litesmith-ir 1\nfunc @f({inputs}) {{\n{body}\n}}")
    data = {name: RNG.uniform(0.1, 1, shape).astype(np.float32) for name in names}
    np.savez("data.npz", allow_pickle=False, **data)
    flags = "--quantize int8 --io-type int8 --integer-only --calibration data.npz"
    command = [str(BINARY), "convert", "op.ir", "-o", "op.tflite", *flags.split() * quantized]
    if subprocess.run(command, capture_output=True, check=not quantized).returncode:
        return None
    model = Interpreter("op.tflite", num_threads=1)
    model.allocate_tensors()
    for details in model.get_input_details():
        model.set_tensor(details["index"], RNG.uniform(1, 9, shape).astype(details["dtype"]))
    return min(timeit.repeat(model.invoke, number=1, repeat=100)) * 1e9


def rate(op: str, operands: str, work: int, call: float) -> dict[str, float]:
    times = {kind: nanoseconds(op, operands, SHAPE, kind != "float") for kind in KINDS}
    return {kind: max(time - call, 0) / work for kind, time in times.items() if time}


def row(name: str, rates: dict[str, float]) -> str:
    return f"{name} = {{ {', '.join(f'{kind} = {each:.2g}' for kind, each in rates.items())} }}"


def median(all_rates: list[dict[str, float]]) -> dict[str, float]:
    return {k: statistics.median(rates[k] for rates in all_rates if k in rates) for k in KINDS}


def main() -> None:
    call = nanoseconds("relu", "%x", (1,), False) or 0
    products = {op: rate(op, text, n * ELEMENTS, call) for op, (text, n) in PRODUCTS.items()}
    others = {op: rate(op, text, ELEMENTS, call) for op, text in OTHERS.items()}
    print("# Nanoseconds on one core, as `bench/op_costs.py` printed them.")
    print("[costs]\nmeasured = true")
    print(row("multiply_add", median(list(products.values()))))
    print(row("element", median(list(others.values()))))
    print("\n[costs.ops]")
    for op, rates in (products | others).items():
        print(row(op, rates))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
