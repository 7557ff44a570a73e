"""Times `litesmith run` beside LiteRT on one thread: bench/execute.py MODEL ..."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

BINARY = Path(__file__).resolve().parent.parent / "target" / "release" / "litesmith"
ROUNDS, CALLS = 3, 15


def measure(model: Path, source: Path, folder: Path) -> tuple[float, float]:
    """The best milliseconds of LiteRT on `model` and of litesmith on `source`, taken in turns."""
    runner = Interpreter(model_path=str(model), num_threads=1).get_signature_runner(
        "serving_default"
    )
    rng, edges = np.random.default_rng(0), runner.get_input_details()
    inputs = {name: rng.random(edge["shape"]).astype(edge["dtype"]) for name, edge in edges.items()}
    np.savez(folder / "x.npz", allow_pickle=False, **inputs)
    command: list[str | Path] = [
        BINARY,
        "run",
        source,
        "-i",
        folder / "x.npz",
        "-o",
        folder / "y.npz",
    ]
    theirs: list[float] = []
    ours: list[float] = []
    for _ in range(ROUNDS):
        for _ in range(CALLS):
            started = time.perf_counter()
            runner(**inputs)
            theirs.append(1000 * (time.perf_counter() - started))
        flags = ["--threads", "1", "--repeat", str(CALLS)]
        done = subprocess.run([*command, *flags], capture_output=True, text=True, check=True)
        ours += map(float, re.findall(r"at best (\S+) ms", done.stderr))
    return min(theirs), min(ours)


def main() -> None:
    ratios = []
    for source in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as name:
            model = Path(name) / "model.tflite"
            subprocess.run([BINARY, "convert", source, "-o", model, "--quiet"], check=True)
            theirs, ours = measure(model, source, Path(name))
        ratios.append(ours / theirs)
        print(f"{source}: LiteRT {theirs:.2f} ms, litesmith {ours:.2f} ms, {ratios[-1]:.2f}x")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
