"""The real back ends: LiteRT's GPU accelerator on a software driver, LiteRT Micro, and Vela."""

import ctypes
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.gpu_options import GpuOptions
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.options import Options
from support import litesmith
from tflite_micro.python.tflite_micro import runtime

VULKAN = Path(sys.prefix) / "vulkan"


def compile_for_gpu(path, accelerators=HardwareAccelerator.GPU):
    if not VULKAN.exists():
        pytest.skip("needs the driver that scripts/software-gpu installs")
    os.environ["VK_ICD_FILENAMES"] = str(next(VULKAN.glob("share/vulkan/icd.d/*.json")))
    ctypes.CDLL(str(VULKAN / "lib/libvulkan.so.1"))
    options = Options(hardware_accelerators=accelerators, gpu_options=GpuOptions(enforce_f32=True))
    return CompiledModel.from_file(path, options=options)


def on_gpu(path, inputs):
    model, signature = compile_for_gpu(path), "serving_default"
    assert model.is_fully_accelerated()
    outputs = Interpreter(path).get_signature_runner().get_output_details()
    given = {name: model.create_input_buffer_by_name(signature, name) for name in inputs}
    taken = {name: model.create_output_buffer_by_name(signature, name) for name in outputs}
    for name, value in inputs.items():
        given[name].write(value)
    model.run_by_name(signature, given, taken)
    return {
        name: taken[name].read(int(np.prod(each["shape"])), each["dtype"]).reshape(each["shape"])
        for name, each in outputs.items()
    }


def on_micro(path, inputs):
    """Micro knows inputs and outputs by their places, which are in the order of their names."""
    model = runtime.Interpreter.from_file(path, arena_size=1 << 24)
    for index, name in enumerate(sorted(inputs)):
        model.set_input(inputs[name], index)
    model.invoke()
    count = len(Interpreter(path).get_output_details())
    return {f"y{index}": model.get_output(index) for index in range(count)}


def left_by_vela(path):
    """How many operators Vela leaves to the processor."""
    command = [Path(sys.executable).with_name("vela"), path, "--output-dir", "vela"]
    summary = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(re.search(r"CPU operators = (\d+)", summary)[1])


def inspection(path, target, *flags):
    return json.loads(litesmith("inspect", path, "--target", target, "--json", *flags).stdout)
