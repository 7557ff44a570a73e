"""`--report`: its figures beside the other commands', its advice followed, and the page in use."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from page_support import Browser, Page
from support import ROOT, litesmith, normal, save, weights

SHAPES = ROOT / "examples" / "shapes" / "saved_model"
DATA = ROOT / "examples" / "shapes" / "calibration.npz"
INT8 = ["--quantize", "int8", "--calibration", DATA]
HOSTILE = [
    "</script><script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    "' onfocus='alert(3)' `&amp; <!--",
    "</style></title>" + "long" * 200,
]


def report(model, *flags, output="model.tflite"):
    """The page, and the summary."""
    done = litesmith("convert", model, "-o", output, "--report", "report.html", *flags)
    return Page(), done.stderr


def chain(names, width=32, output="y"):
    """Writes dense layers with these names, and data for them."""
    lines = ["litesmith-ir 1", f"func @serving_default(%v0: f32[1,{width}]) {{"]
    for at, name in enumerate(names):
        matrix = ",".join(map(str, weights(width, width, seed=at).ravel()))
        operands = f"%v{at}, f32[{width},{width}]{{{matrix}}}, f32[{width}]{{0.1}}"
        lines.append(f"%v{at + 1} = fully_connected {operands} from {json.dumps(name)}")
    lines += [f"return %v{len(names)} as {json.dumps(output)}", "}"]
    Path("model.ir").write_text("\n".join(lines))
    np.save("data.npy", normal(32, width))
    return "model.ir"


def sqnr(row):
    return float(row["SQNR, dB"].replace("equal", "inf"))


def test_figures_agree_with_the_summary_and_inspect():
    page, summary = report(SHAPES, *INT8, "--signature", "serve", "--target", "micro")
    tiles, told = page.tiles(), lambda pattern: re.search(pattern, summary)[1]
    assert tiles["Size"][0] == told("size .* -> (.*)")
    assert tiles["Size"][1].endswith(told("size +(.*) ->"))
    assert tiles["Ops"] == (told(r"ops .* -> (\d+)"), "from " + told(r"ops +(\d+)"))
    assert tiles["Worst output"] == (told("SQNR (.* dB)"), "SQNR on 4 samples")
    assert tiles["Arena"][1].replace(",", "") == told(r"arena +(\d+ bytes)")
    model = json.loads(litesmith("inspect", "model.tflite", "--target", "micro", "--json").stdout)
    assert page.total("Multiply-adds") == model["signatures"][0]["multiply_adds"]
    assert page.total("Bytes") == model["weights"]["i8"] + 4 * model["weights"]["i32"]
    assert f"about {model['placement']['milliseconds']:.3f} ms" in page.section("placement")
    last = [row for row in page.table() if row["SQNR, dB"]][-1]
    assert sqnr(last) == pytest.approx(float(told("SQNR (.*) dB")), abs=0.11)


@pytest.mark.parametrize(
    "output, flags",
    [
        ("model.tflite", []),
        ("model.tflite", INT8),
        ("model.tflite", ["--quantize", "float16"]),
        ("model.mlir", ["--quantize", "weight-int8"]),
        ("model.cc", INT8),
        ("model.ir", ["--quantize", "dynamic", "--calibration", DATA]),
    ],
)
def test_a_report_changes_no_byte_and_is_the_same_on_any_threads(output, flags):
    litesmith("convert", SHAPES, "-o", output, *flags)
    alone = Path(output).read_bytes()
    page, _ = report(SHAPES, *flags, output=output)
    assert Path(output).read_bytes() == alone
    assert report(SHAPES, *flags, "--threads", "1", output=output)[0].html == page.html
    assert ("random numbers" in page.section("error")) == (DATA not in flags)
    assert ("on cpu" in page.section("placement")) == output.endswith((".tflite", ".ir"))
    assert sum(bool(row["SQNR, dB"]) for row in page.table()) >= 4


def test_scaled_channels_and_harmless_clipping_are_no_error():
    spread = np.geomspace(0.01, 10, 16, dtype=np.float32)

    def network(x):
        x = tf.nn.relu(tf.matmul(x, weights(16, 16) * spread), name="scaled")
        x = tf.matmul(x, weights(16, 16, seed=2) / spread[:, None] * 20, name="saturating")
        return tf.matmul(tf.tanh(x), weights(16, 16, seed=3))

    save(network, normal(1, 16))
    np.save("data.npy", normal(64, 16))
    page, _ = report("model", "--quantize", "int8", "--calibration", "data.npy")
    assert b"scaled (rescaled)" in Path("model.tflite").read_bytes()
    layers = {row["Layer"].split("/")[-1]: sqnr(row) for row in page.table() if row["SQNR, dB"]}
    (output,) = page.table('class="outputs"')
    assert 30 < layers["scaled"] < 60
    assert layers["saturating"] > sqnr(output) - 3
    clipped = re.search(r"(\d+)% clipped, (\S+)% where it matters", page.section("ranges"))
    assert int(clipped[1]) > 50 and float(clipped[2].lstrip("<")) < 5


def test_a_recognised_activation_is_no_error():
    save(lambda x: tf.sin(x * tf.nn.relu6(x + 3) * (1 / 6)), normal(4, 8))
    assert min(map(sqnr, report("model")[0].table())) > 100


def test_a_layer_is_not_blamed_for_harmless_clipping():
    def network(x):
        x = tf.nn.conv2d(x, weights(1, 1, 8, 16) * 20, 1, "SAME")
        return tf.nn.conv2d(x * tf.nn.relu6(x + 3) / 6, weights(1, 1, 16, 8), 1, "SAME")

    save(network, normal(1, 6, 6, 8))
    np.save("data.npy", normal(32, 6, 6, 8))
    page, _ = report("model", "--quantize", "int8", "--calibration", "data.npy")
    (output,) = page.table('class="outputs"')
    assert float(page.table('class="guilty"')[0]["Alone, dB"]) > sqnr(output) - 3


def follow(command, step, data):
    """The command with a step's options in place of its own."""
    options = shlex.split(step["options"].replace("DATA.npz", str(data)))
    command = list(command)
    for name in {word for word in options if word.startswith("--")} & set(command):
        del command[command.index(name) : command.index(name) + 2]
    Path("recipe.toml").write_text(step.get("recipe", ""))
    return report(*command, *options)[0]


@pytest.mark.parametrize("target", ["cpu", "gpu,cpu", "micro"])
def test_every_step_works_when_it_is_pasted(target):
    def network(x):
        for seed in range(6):
            x = tf.nn.gelu(x @ weights(64, 64, seed=seed) * 2)
        return tf.reshape(x, [tf.shape(x)[0], 8, -1])

    save(network, normal(1, 64), open_axes=[0] if target == "cpu" else [])
    np.savez("data.npz", x0=normal(32, 64) ** 3)
    data, tried = ["--calibration", "data.npz"], set()
    starts = [[], ["--quantize", "int8", *data], ["--quantize", "int8", "--effort", "fast", *data]]
    if target == "cpu":
        starts += [["--quantize", "weight-int4"], ["--quantize", "float16", *data]]
    for flags in starts:
        command = ["model", "--target", target, *flags]
        for title, step in report(*command)[0].steps().items():
            if "options" in step:
                assert follow(command, step, "data.npz").steps().get(title) != step
                tried.add(step["options"].split()[0])
    assert tried >= {"--quantize", "--effort", "--recipe"}


def test_the_guilty_layer_is_named_and_its_recipe_helps():
    # One feature dwarfs those that the output is made of.
    def network(x):
        x = tf.matmul(x, weights(32, 32), name="sound")
        wide = tf.matmul(x, weights(32, 32, seed=2) * np.float32([300] + [1] * 31), name="guilty")
        return tf.reshape(wide, [1, 16, 2])[:, 1:] * 2

    save(network, normal(1, 32))
    np.save("data.npy", normal(32, 32))
    command = ["model", "--quantize", "int8", "--calibration", "data.npy", "--effort", "fast"]
    page, _ = report(*command)
    assert "guilty" in page.table('class="guilty"')[0]["Layers that cost the outputs most"]
    assert "has an SQNR of only" in page.html
    after = follow(command, page.steps()["Keep 1 layer in floats"], "")
    assert sqnr(after.table('class="outputs"')[0]) > sqnr(page.table('class="outputs"')[0]) + 15


def test_signatures_state_and_loops():
    module = tf.Module()
    module.state = tf.Variable(tf.zeros([1, 32]))

    def step(x):
        return {"y": module.state.assign(module.state * 0.5 + x @ weights(32, 32)) + 1}

    def loop(x):
        def body(at, y):
            return at + 1, tf.tanh(y @ weights(32, 32, seed=2))

        trips = tf.cast(tf.reduce_max(x) * 2, tf.int32)
        return {"z": tf.while_loop(lambda at, _: at < trips, body, (0, x))[1] @ weights(32, 4)}

    spec = [tf.TensorSpec((1, 32), name="x")]
    traced = {f.__name__: tf.function(f, spec, autograph=False) for f in (step, loop)}
    tf.saved_model.save(module, "model", traced)
    np.savez("data.npz", x=normal(32, 32))
    page, summary = report("model", "--quantize", "int8", "--calibration", "data.npz")
    found = [row["SQNR, dB"] for row in page.table('class="outputs"')]
    assert found == re.findall("SQNR (.*) dB", summary) and len(found) == 2
    assert page.html.count('aria-label="SQNR of each layer"') == 2
    assert {row["Signature"] for row in page.table() if "↻ fully" in row["Op"]} == {"loop"}
    assert page.total("Multiply-adds") == 2 * 32 * 32 + 32 * 4


def test_a_model_that_cannot_run_gets_the_other_sections():
    save(lambda x: tf.linalg.cholesky(x @ weights(40, 40)), normal(40, 40))
    page, _ = report("model", "--allow-custom-ops", "--target", "gpu,cpu")
    assert "cannot run this model" in page.section("error") and "Cholesky" in page.section("error")
    assert page.tiles()["Worst output"][1] == "not measured"
    assert page.total("Multiply-adds") == 40**3
    assert "Keep the whole model on gpu" in page.steps()
    assert "Compute on integers" not in page.steps()


def test_a_model_without_ops():
    Path("model.ir").write_text("litesmith-ir 1\nfunc @serving_default(%x: f32[2]) {\nreturn %x\n}")
    assert report("model.ir", output="same.ir")[0].tiles()["Worst output"][0] == "no error"


def test_a_comparison_that_fails_still_writes_its_report():
    litesmith("convert", SHAPES, "-o", "model.tflite", *INT8)
    command = ["compare", SHAPES, "model.tflite", "--data", DATA, "--min-sqnr", "90", "--json"]
    done = litesmith(*command, "--report", "report.html", status=1)
    assert json.loads(done.stdout)[0]["layers"] == []
    (found,), page = json.loads(litesmith(*command, "--layers", status=1).stdout), Page()
    worst = f"{found['outputs'][0]['sqnr_db']:.1f} dB"
    assert page.tiles()["Worst output"] == (worst, "under 90 dB, on 64 samples")
    rows = [(row["Op"], row["SQNR, dB"]) for row in page.table() if row["SQNR, dB"]]
    assert rows == [(layer["op"], f"{layer['sqnr_db']:.1f}") for layer in found["layers"]]
    assert f"Look at {found['parts_at']}" in page.steps()


def test_a_report_overwrites_nothing_else():
    model = chain(["a"])
    litesmith("convert", model, "-o", "old.tflite")
    Path("link.html").symlink_to(model)
    Path("folder").mkdir()
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    int8 = ["--quantize", "int8", "--calibration", "data.npy"]
    for *command, path in [
        ("convert", model, "-o", "new.tflite", "folder/../new.tflite"),
        ("convert", model, "-o", "new.tflite", "link.html"),
        ("convert", model, "-o", "new.cc", "new.h"),
        ("convert", model, "-o", "new.tflite", *int8, "data.npy"),
        ("convert", model, "-o", "folder", "--to", "saved-model", "folder/report.html"),
        ("compare", model, "old.tflite", "old.tflite"),
    ]:
        assert "would overwrite" in litesmith(*command, "--report", path, status=1).stderr
    done = litesmith("convert", "missing", "-o", "new.tflite", "--report", "a/b.html", status=1)
    assert "a/b.html: its folder does not exist" in done.stderr
    litesmith("convert", model, "-o", "new.tflite", *int8[:2], "--report", "r.html", status=1)
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium")
    if not program:
        pytest.skip("`chromium` is not on PATH")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def test_names_stay_text(browser):
    model = chain(HOSTILE, output=HOSTILE[1])
    report(model, "--quantize", "int8", "--calibration", "data.npy", output="<b>&lt;.tflite")
    browser.open("report.html", width=380, scheme="dark")
    assert set(browser.texts("#table .name")) - {""} == set(HOSTILE)
    assert browser.texts(".outputs code") == [HOSTILE[1]]
    assert set(browser.texts("#ranges figcaption code")) == set(HOSTILE)
    assert browser.value("document.title").startswith("<b>&lt;.tflite")
    browser.mouse(".tall > svg", "mouseMoved")
    assert len(browser.texts("script, style, img, [onfocus]")) == 2
    assert browser.value("document.documentElement.scrollWidth <= innerWidth")
    assert browser.complaints() == []
    browser.value("document.body.appendChild(document.createElement('script')).text = 'leaked=1'")
    assert browser.value("typeof leaked") == "undefined"


def test_the_table_sorts_filters_and_follows_the_plot(browser):
    page, _ = report(chain([f"layer{at}" for at in range(2001)], width=2))
    assert len(page.html) < 600_000
    browser.open("report.html")
    assert browser.texts("#count") == ["100 of 2,001"]
    browser.click("#more")
    assert len(browser.texts("#table .name")) == 400
    browser.click("#table th")
    assert browser.texts("#table .name")[:2] == ["layer2000", "layer1999"]
    browser.click("#filter")
    browser.call("Input.insertText", text="FULLY layer77")
    assert browser.texts("#table .name") == [f"layer{n}" for n in [*range(779, 769, -1), 77]]
    browser.mouse("#size .plot > svg", "mouseMoved")
    number = int(re.match(r"#(\d+)", browser.texts("#size .readout")[0])[1])
    assert number == pytest.approx(1001, abs=2)
    browser.click("#size .plot > svg")
    (chosen,) = browser.texts(".chosen .name")
    assert int(chosen.removeprefix("layer")) == pytest.approx(number - 1, abs=2)
    assert browser.complaints() == []
