"""Small files that stand for far more than they hold are refused at once, or cost little."""

import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnx_support import MODEL, Graph, x
from support import BINARY, litesmith, refusal

IMPLIED = "over the limit of 256 MB for values that the file does not hold"


def write_ir(body, inputs="%x: f32[1,4,4,3]"):
    Path("m.ir").write_text(f"litesmith-ir 1\nfunc @serving_default({inputs}) {{\n{body}\n}}")


def data_refusal(path, *flags):
    write_ir("%y = tanh %x return %y")
    return refusal("--quantize", "int8", "--calibration", path, *flags, model="m.ir")


def test_one_value_for_gigabytes_in_ir_text():
    write_ir("%y = tanh f32[2000000000]{1.0} return %y")
    assert IMPLIED in refusal(model="m.ir")


@pytest.mark.parametrize("values", [[1.0], [1.0, 2.0]])
def test_few_values_for_gigabytes_in_a_frozen_graph(values):
    graph = tf.compat.v1.GraphDef()
    tensor = graph.node.add(name="c", op="Const").attr["value"].tensor
    tensor.dtype = tf.float32.as_datatype_enum
    tensor.tensor_shape.dim.add(size=2_000_000_000)
    tensor.float_val.extend(values)
    graph.node.add(name="y", op="Tanh", input=["c"])
    Path("m.pb").write_bytes(graph.SerializeToString())
    assert IMPLIED in refusal(model="m.pb")


def test_one_value_for_gigabytes_in_stablehlo():
    ty = "tensor<2000000000xcomplex<f32>>"
    body = f"%0 = stablehlo.constant dense<(1.0, 2.0)> : {ty}\nreturn %0 : {ty}"
    Path("m.mlir").write_text(f"func.func @main() -> {ty} {{\n{body}\n}}")
    assert IMPLIED in refusal(model="m.mlir")


def test_folding_stops_doubling_a_constant():
    g = Graph()
    doubled = g.operand(np.float32([1, 2]))
    for _ in range(26):
        doubled = g.Concat(doubled, doubled, axis=0)
    onnx.save(g.model(g.Add(doubled, x(1))), MODEL)
    litesmith("convert", MODEL, "-o", "m.tflite")
    assert Path("m.tflite").stat().st_size < 65 << 20


def test_a_size_that_overflows_is_not_folded():
    most = 2**63 - 1
    write_ir(f"%y = pad f32[2]{{1.0}}, i64[1,2]{{{most},{most}}}, 0.0 return %y")
    assert "a size is out of range" in refusal(model="m.ir")


def test_an_empty_result_is_folded_without_work():
    write_ir("%y = resize_nearest f32[0,1,1,1]{}, [1,2000000000] return %y")
    litesmith("convert", "m.ir", "-o", "out.ir")
    assert "resize" not in Path("out.ir").read_text()


def test_a_computed_filter_with_billions_of_channels():
    g = Graph()
    filter_ = g.argument(np.broadcast_to(np.float32(0), (2_000_000_000, 1, 1, 1)))
    onnx.save(g.model(g.Conv(x(1, 1, 1, 1), filter_)), MODEL)
    assert "a layer is limited to 16777216 channels" in refusal(model=MODEL)


def test_a_window_with_a_million_taps():
    whole = [1, 1024, 1024, 1]
    unit = [1, 1, 1, 1]
    patches = tf.function(lambda x: tf.image.extract_patches(x, whole, unit, unit, "VALID"))
    graph = patches.get_concrete_function(tf.TensorSpec(whole)).graph.as_graph_def()
    Path("m.pb").write_bytes(graph.SerializeToString())
    assert "a window of 1048576 is over the limit" in refusal(model="m.pb")


@pytest.mark.parametrize("code", ["RESHAPE", "ADD"])
@pytest.mark.parametrize("omitted", ["[]", "[0]"])
def test_a_kept_operator_without_its_inputs_is_no_panic(code, omitted):
    form = f'{{code = "{code}", version = 1, omitted = {omitted}}}'
    write_ir(f"%k = kept {{form = {form}, results = [f32[3]]}} %y = add %x, %k return %y")
    done = subprocess.run([BINARY, "convert", "m.ir", "-o", "m.tflite"], capture_output=True)
    assert done.returncode in (0, 1) and b"panicked" not in done.stderr


def npy(shape, length=None):
    header = f"{{'descr':'<f4','fortran_order':True,'shape':{shape}}}\n".encode()
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", length or len(header)) + header


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (npy("(" * 60 + "1"), "not plain numbers"),
        (npy((1,), length=2**32 - 1), "its header is damaged"),
        (npy((0, 2**62, 2**62)), "its other sizes are too large"),
    ],
    ids=["nested", "long", "empty"],
)
def test_headers_of_arrays(contents, cause):
    Path("data.npy").write_bytes(contents)
    assert cause in data_refusal("data.npy")


def test_arrays_that_share_their_compressed_bytes():
    with zipfile.ZipFile("data.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", np.random.default_rng(0).bytes(4000))
        again = zipfile.ZipInfo("y.npy")
        for field in ["header_offset", "compress_type", "compress_size", "file_size", "CRC"]:
            setattr(again, field, getattr(archive.filelist[0], field))
        archive.filelist.append(again)
    assert "it is damaged" in data_refusal("data.npz")


@pytest.mark.parametrize(
    ("width", "height", "cause"),
    [(60_000, 60_000, "60000 by 60000 is over the limit"), (60_000, 1, "too narrow to crop")],
)
def test_sizes_of_images(width, height, cause):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">II5B", width, height, 8, 0, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(bytes(width + 1)), b"IEND"])
    Path("photos").mkdir()
    Path("photos/1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    assert cause in data_refusal("photos", "--image-resize", "crop")
