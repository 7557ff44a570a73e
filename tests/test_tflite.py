"""What a .tflite file holds besides arithmetic, choosing parts of it, and damaged files."""

import re
import subprocess
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from support import BINARY, ROOT, Converted, convert, litesmith, normal, refusal, weights
from tflite_support import grid, load, new_model, operators, round_trip, run, table

X = normal(2, 4)
SCHEMA = ROOT / "crates/tflite/src/schema"


def converted(*flags):
    return convert(*flags, model="source.tflite")


def refused(*flags):
    return refusal(*flags, model="source.tflite")


def layers():
    """Two inputs and two outputs, named in another order than their positions."""
    g = new_model()
    x, y = g.input((-1, 4), name="z:0"), g.input((-1, 4), name="a:0")
    hidden, options = g.tensor((-1, 4), name="hidden"), table("FullyConnectedOptions")
    g.op("FULLY_CONNECTED", [x, weights(4, 4), normal(4)], [hidden], options)
    g.op("TANH", [hidden], [g.output((-1, 4), name="squashed")])
    g.op("MUL", [hidden, y], [g.output((-1, 4), name="gated")], table("MulOptions"))
    return g


def sign(g, key, inputs, outputs, subgraph=0):
    def edges(pairs):
        return [table("TensorMap", name=name, tensorIndex=index) for name, index in pairs.items()]

    signature = table("SignatureDef", signatureKey=key, subgraphIndex=subgraph)
    signature.inputs, signature.outputs = edges(inputs), edges(outputs)
    g.model.signatureDefs = [*(g.model.signatureDefs or []), signature]


def edge_names(path):
    graph = load(path).subgraphs[0]
    return [graph.tensors[index].name.decode() for index in [*graph.inputs, *graph.outputs]]


class Recorder(flatbuffers.Builder):
    """Tells the slot, the kind and the default that a field is written with."""

    def __getattribute__(self, name):
        return lambda slot, _, default: setattr(Recorder, "last", (slot, name[7:-4], default))


def test_the_tables_are_those_of_the_schema():
    scalars = {"Byte": "Int8 Uint8 Bool", "Int": "Int32 Uint32", "Long": "Int64 Uint64"}
    scalars["Float"] = "Float32"
    vectors = {"Bytes": "Uint8 Bool", "Shorts": "Uint16", "Ints": "Int32 Uint32"}
    vectors |= {"Longs": "Int64", "Floats": "Float32"}
    source = (SCHEMA / "tables.rs").read_text().split("\ntables! {")[1]
    tables, tags = re.findall(r"(\w+)(?: = (\d+))? \{(.*?)\}", source, re.DOTALL), {}
    for name, tag, body in tables:
        tags[name] = int(tag or 0)
        ours = re.findall(r"(\w+): (\w+)(?: = (-?\d+))?", body)
        adders = {each for each in vars(schema) if each.startswith(f"{name}Add")}
        for slot, (field, kind, default) in enumerate(ours):
            if kind == "Unused":
                continue
            field = "".join(word.capitalize() for word in field.split("_"))
            adders.remove(f"{name}Add{field}")
            getattr(schema, f"{name}Add{field}")(Recorder.__new__(Recorder), 0)
            assert Recorder.last[::2] == (slot, int(default or 0)), (name, field)
            assert Recorder.last[1] in scalars.get(kind, "UOffsetTRelative").split()
            if kind in vectors:
                used = getattr(getattr(schema, name), f"{field}AsNumpy").__code__.co_names
                assert {f"{each}Flags" for each in vectors[kind].split()} & set(used)
        assert not adders
    for first, union in (0, schema.BuiltinOptions), (256, schema.BuiltinOptions2):
        for name, tag in vars(union).items():
            if any(each.startswith(f"{name}Add") for each in vars(schema)):
                assert tags[name] == first + tag
    builtins = re.findall(r"^    (\w+) = (\d+),", (SCHEMA / "builtins.rs").read_text(), re.M)
    theirs = {name: code for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    del theirs["PLACEHOLDER_FOR_GREATER_OP_CODES"]
    assert {name: int(code) for name, code in builtins} == theirs


def test_tensor_names_stand_in_for_a_signature():
    layers().save()
    round_trip(X, X + 1)
    assert edge_names("model.tflite") == ["z:0", "a:0", "squashed", "gated"]
    signatures = Converted("model.tflite").interpreter.get_signature_list()
    assert signatures["serving_default"]["inputs"] == ["a:0", "z:0"]


def test_signatures_and_positions_survive():
    g = layers()
    sign(g, "main", {"gate": 1, "x": 0}, {"b": g.graph.outputs[1], "a": g.graph.outputs[0]})
    other = g.another()
    other.op("SIN", [other.input((2, 4))], [other.output((2, 4))])
    sign(g, "other", {"x": 0}, {"y": 1}, subgraph=1)
    g.save()
    round_trip(X, X + 1)
    assert edge_names("again.tflite") == edge_names("source.tflite")
    before, after = Converted("source.tflite"), Converted("again.tflite")
    assert after.interpreter.get_signature_list() == before.interpreter.get_signature_list()
    np.testing.assert_array_equal(*(m("main", x=X, gate=X + 1)["b"] for m in (before, after)))
    assert converted("--signature", "other").operators() == ["SIN"]
    assert "the signatures are: main, other" in refused("--signature", "third")
    assert "only one signature can be cut" in refused("--outputs", "hidden")


def test_outputs_that_no_operator_writes_gain_none():
    g = new_model()
    x = g.input((2, 4))
    g.op("SIN", [x], [g.output((2, 4))])
    g.graph.outputs += [x, g.graph.outputs[0], g.constant(X)]
    g.save()
    assert round_trip(X) == ["SIN"]


def test_cutting_and_fixing_shapes():
    layers().save()
    whole = run("source.tflite", X, X)
    hidden = converted("--outputs", "hidden", "--input-shape", "z:0=2,4")(**{"z:0": X})["hidden"]
    assert load("model.tflite").subgraphs[0].tensors[0].shapeSignature is None
    rest = converted("--inputs", "hidden", "--outputs", "squashed")
    assert rest.operators() == ["TANH"]
    np.testing.assert_allclose(rest(hidden=hidden)["squashed"], whole[0], atol=1e-6)
    assert "also depend on `a:0`" in refused("--inputs", "hidden")
    assert "no tensor `nothing`" in refused("--outputs", "nothing")
    assert "cannot be made f32[2,5]" in refused("--input-shape", "z:0=2,5")


def test_metadata_and_label_files_survive():
    g, described = layers(), b"\x08\0\0\0M001 what the inputs mean"
    g.model.metadata = []
    for name in "TFLITE_METADATA", "ours", "OfflineMemoryAllocation":
        g.model.metadata.append(table("Metadata", name=name, buffer=len(g.model.buffers)))
        g.model.buffers.append(table("Buffer", data=list(described)))
    g.save()
    with zipfile.ZipFile("source.tflite", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "cat\ndog\n" * 9)

    def metadata(path):
        model = load(path)
        return {each.name: bytes(model.buffers[each.buffer].data) for each in model.metadata}

    round_trip(X, X)
    for path in "model.tflite", "again.tflite":
        assert list(metadata(path)) == [b"min_runtime_version", b"TFLITE_METADATA", b"ours"]
        assert metadata(path)[b"TFLITE_METADATA"] == described
        assert Path(path).read_bytes().index(described) % 8 == 0
        with zipfile.ZipFile(path) as archive:
            assert archive.read("labels.txt") == b"cat\ndog\n" * 9
            # Readers on devices take the stored offset as it is, and map the file from there.
            stored = Path(path).read_bytes()[-6:-2]
            assert int.from_bytes(stored, "little") == archive.start_dir
    converted("--outputs", "hidden")
    assert b"TFLITE_METADATA" not in metadata("model.tflite")


def test_custom_and_unknown_operators_survive():
    g = new_model()
    between, unranked = g.tensor((2, 4)), g.tensor([])
    scratch = [g.tensor([0], np.int16, quantization=grid(0.5))]
    fields = {"customOptions": [1, 2, 255], "intermediates": scratch}
    g.op("CUSTOM", [g.input((2, 4)), -1, normal(3)], [between], None, 7, "Ours", **fields)
    g.op(5000, [between], [unranked], table("LeakyReluOptions", alpha=0.25), 3)
    # If the operand were taken for a scalar, this would look like a reshape that does nothing.
    g.op("SQUEEZE", [unranked], [g.output([])])
    g.save()
    litesmith("convert", "source.tflite", "-o", "model.ir")
    litesmith("convert", "model.ir", "-o", "once.tflite")
    litesmith("convert", "once.tflite", "-o", "model.tflite")
    model = load("model.tflite")
    (custom, unknown, _), tensors = model.subgraphs[0].operators, model.subgraphs[0].tensors
    codes = [model.operatorCodes[each.opcodeIndex] for each in (custom, unknown)]
    assert [(c.builtinCode, c.customCode, c.version) for c in codes] == [
        (32, b"Ours", 7),
        (5000, None, 3),
    ]
    assert (list(custom.customOptions), custom.inputs[1]) == ([1, 2, 255], -1)
    assert list(tensors[custom.intermediates[0]].quantization.scale) == [0.5]
    assert unknown.builtinOptions.alpha == 0.25


def test_weights_after_the_flatbuffer():
    g, place = layers(), 4096
    stored = g.model.buffers[1].data.tobytes()
    g.model.buffers[1] = table("Buffer", offset=place, size=len(stored))
    g.save()
    Path("source.tflite").write_bytes(Path("source.tflite").read_bytes().ljust(place) + stored)
    round_trip(X, X)
    Path("source.tflite").write_bytes(Path("source.tflite").read_bytes()[:-1])
    assert "ends before its weights do" in refused()


def test_variables_and_tables():
    module = tf.Module()
    module.total, module.step = tf.Variable(X), tf.Variable(0.5)
    module.ids = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([5, 9])), -3
    )

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32), tf.TensorSpec([3], tf.string)])
    def add(count, words):
        for _ in tf.range(count):
            module.total.assign_add(module.total * module.step)
        return {"ids": module.ids.lookup(words)}

    peek = tf.function(lambda x: {"total": module.total * x}, [tf.TensorSpec([])])
    tf.saved_model.save(module, "saved", {"add": add, "peek": peek})
    Path("source.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model("saved").convert())
    model = converted()
    assert len(operators("model.tflite")) <= len(operators("source.tflite"))
    for count in 1, 2:
        found = model("add", count=np.int32(count), words=np.array([b"b", b"?", b"a"]))
        assert found["ids"].tolist() == [9, -3, 5]
    np.testing.assert_allclose(model("peek", x=np.float32(1))["total"], X * 1.5**3, rtol=1e-6)


def test_every_obstacle_is_listed():
    g = new_model()
    x, first = g.input((2, 4)), g.tensor((2, 5), name="dense")
    g.op("FULLY_CONNECTED", [x, weights(5, 3), -1], [first], table("FullyConnectedOptions"))
    g.op("CAST", [first], [g.output((2, 5), "BFLOAT16", name="narrow")])
    g.op("SIN", [x], [g.output((2, 4), name="fine")])
    g.op("CUSTOM", [x], [], custom="Print")
    g.save()
    message = refused()
    for part in "`dense`", "bfloat16", "`narrow`", "Print: an operator without outputs", "help:":
        assert part in message
    assert converted("--outputs", "fine").operators() == ["SIN"]


@pytest.mark.parametrize("cyclic", [False, True])
def test_calls_without_end_are_refused(cyclic):
    g = new_model()
    for index, graph in enumerate([g, *(g.another() for _ in range(60))], 1):
        callee = 0 if cyclic else index
        branches = table("IfOptions", thenSubgraphIndex=callee, elseSubgraphIndex=callee)
        flag, result = graph.input([], np.bool), graph.output([], np.bool)
        if index <= 60:
            graph.op("IF", [flag, flag], [result], branches)
        else:
            graph.op("LOGICAL_NOT", [flag], [result])
    g.save()
    assert ("call themselves" if cyclic else "called too many times") in refused()


def test_damaged_files_never_crash():
    g = layers()
    parts = [g.output((-1, 2)), g.output((-1, 2))]
    g.op("SPLIT", [np.int32(1), g.graph.outputs[0]], parts, table("SplitOptions", numSplits=2))
    g.save()
    whole, rng = Path("source.tflite").read_bytes(), np.random.default_rng(0)
    for attempt in range(200):
        damaged = bytearray(whole[: rng.integers(8, len(whole))] if attempt < 20 else whole)
        damaged[rng.integers(8, len(whole)) % len(damaged)] = rng.choice([0, 1, 127, 128, 255])
        Path("damaged").write_bytes(damaged)
        done = subprocess.run([BINARY, "convert", "damaged", "-o", "o.tflite"], capture_output=True)
        assert done.returncode in (0, 1) and b"panicked" not in done.stderr, done.stderr
