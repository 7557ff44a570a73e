"""Runs the StableHLO project's self-checking programs (`stablehlo/testdata`) on the executor.

    .venv/bin/python bench/stablehlo_programs.py FOLDER [--litert]

As they stand, the programs are all constants. Here the results of `@inputs` become arguments, so
that the ops are really lowered and run. The bars are upstream's: equality, three units in the last
place, or 0.001. With `--litert`, the programs are converted and run on LiteRT instead.
"""

import argparse
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir

BINARY = os.environ.get("LITESMITH", Path(__file__).parent.parent / "target/release/litesmith")
Arrays = dict[str, np.ndarray]


def constants(module: Any, name: str) -> list[np.ndarray]:
    """What the function returns, as MLIR itself reads it."""
    for function in module.body.operations:
        if function.name.value == name:
            results = list(function.body.blocks[0].operations)[-1].operands
            return [array(result.owner.attributes["value"]) for result in results]
    return []


def array(value: Any) -> np.ndarray:
    shaped = ir.ShapedType(value.type)
    if str(shaped.element_type) == "i1":
        flags: np.ndarray = np.array([bool(flag) for flag in value], bool).reshape(shaped.shape)
        return flags
    numbers: np.ndarray = np.array(value)
    numbers = numbers.view(numbers.dtype.str)  # LiteRT does not know `longlong`
    return numbers


def with_arguments(text: str) -> str:
    call = re.search(r"%(\w+)(:\d+)? = call @inputs\(\) : \(\) -> \(?(.*?)\)?\n", text)
    if not call:
        return text
    types = re.findall(r"tensor<[^>]*>", call[3])
    start = text.index("@main(")
    end = text.index("\n  }", start)
    main = re.sub(
        rf"%{call[1]}\b(?:#(\d+))?",
        lambda use: f"%in{use[1] or 0}",
        text[start:end].replace(call[0], "\n"),
    )
    arguments = ", ".join(f"%in{index}: {ty}" for index, ty in enumerate(types))
    return text[:start] + main.replace("@main(", f"@main({arguments}", 1) + text[end:]


def agrees(check: str, found: np.ndarray, wanted: np.ndarray) -> bool:
    if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        return False
    if wanted.dtype.kind != "f" or check == "eq":
        return np.array_equal(found, wanted, equal_nan=wanted.dtype.kind == "f")
    with np.errstate(invalid="ignore"):
        bar = 0.001 if check == "almost_eq" else 3 * np.spacing(np.abs(wanted))
        close = (np.abs(found - wanted) <= bar) | (found == wanted)
    return bool(np.all(close | np.isnan(found) & np.isnan(wanted)))


def run(program: Path, inputs: Arrays, on_litert: bool) -> Arrays:
    given, result = program.with_name("in.npz"), program.with_name("out.npz")
    if on_litert:
        result = program.with_suffix(".tflite")
        command = ["convert", str(program), "-o", str(result)]
    else:
        np.savez(given, allow_pickle=False, **inputs)
        command = ["run", str(program), "-i", str(given), "-o", str(result)]
    subprocess.run([BINARY, *command], check=True, capture_output=True, text=True)
    if on_litert:
        return dict(Interpreter(str(result)).get_signature_runner()(**inputs))
    return dict(np.load(result))


def verdict(path: Path, scratch: Path, on_litert: bool) -> tuple[str, str]:
    text, program = path.read_text(), scratch / "program.mlir"
    with make_ir_context():
        module = ir.Module.parse(text)
        inputs, expected = constants(module, "inputs"), constants(module, "expected")
    program.write_text(with_arguments(text))
    try:
        found = run(program, {f"args_{n}": value for n, value in enumerate(inputs)}, on_litert)
    except subprocess.CalledProcessError as failure:
        is_refusal = failure.returncode == 1 and "panicked" not in failure.stderr
        return "refused" if is_refusal else "crashed", " ".join(failure.stderr.split())[:200]
    except (RuntimeError, ValueError) as failure:
        return "crashed", str(failure)[:200]
    checks = re.findall(r"@check\.expect_(\w+)\(", text)
    for index, (check, wanted) in enumerate(zip(checks, expected, strict=True)):
        if not agrees(check, found[f"output_{index}"], wanted):
            return "differs", f"output {index} fails expect_{check}"
    return "pass", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*")
    parser.add_argument("--litert", action="store_true")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(arguments.folder.glob(f"{arguments.only}.mlir")):
            kind, detail = verdict(path, Path(scratch), arguments.litert)
            counts[kind] += 1
            if kind != "pass":
                print(f"{kind:8} {path.stem}: {detail}", flush=True)
    print(f"{counts['pass']} of {counts.total()} pass: {dict(counts)}")


if __name__ == "__main__":
    main()
