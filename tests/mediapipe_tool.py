"""MediaPipe as a command: `mediapipe_tool.py FUNCTION [FILE [INPUT.npy]]` prints JSON."""

import json
import sys
from pathlib import Path
from types import ModuleType

import flatbuffers
import numpy as np

# Only MediaPipe's helpers for drawing use these, and they are large.
sys.modules.update({name: ModuleType(name) for name in ("cv2", "matplotlib", "matplotlib.pyplot")})
# It would load TensorFlow just to mark up its documentation.
sys.modules["tensorflow"] = None

import mediapipe as mp  # noqa: E402
from mediapipe.tasks.metadata import metadata_schema_py_generated as schema  # noqa: E402


def scores(result):
    heads = result.classifications
    return {h.head_name: {c.category_name: c.score for c in h.categories} for h in heads}


def classify(model, pixels):
    with mp.tasks.vision.ImageClassifier.create_from_model_path(model) as task:
        return scores(task.classify(mp.Image(mp.ImageFormat.SRGB, pixels)))


def segment(model, pixels):
    with mp.tasks.vision.ImageSegmenter.create_from_model_path(model) as task:
        masks = task.segment(mp.Image(mp.ImageFormat.SRGB, pixels)).confidence_masks
        planes = [mask.numpy_view().reshape(pixels.shape[:2]).tolist() for mask in masks]
        return dict(zip(task.labels, planes, strict=True))


def listen(model, sound):
    clip = mp.tasks.components.containers.AudioData.create_from_array(sound, 8000)
    with mp.tasks.audio.AudioClassifier.create_from_model_path(model) as task:
        return scores(task.classify(clip)[0])


def plain(value):
    if isinstance(value, bytes):
        return value.decode()
    return value.tolist() if isinstance(value, np.ndarray) else vars(value)


def dump(file):
    """Every field of the metadata, as MediaPipe's own schema reads it."""
    return schema.ModelMetadataT.InitFromPackedBuf(Path(file).read_bytes(), 0)


def table(kind, /, **fields):
    made = getattr(schema, kind + "T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def everything():
    """Metadata for one input and one output, with every table of the format."""

    def files(*names, **fields):
        for name in names:
            Path("files", name).write_text(f"{name}\n" * 5)
        return [table("AssociatedFile", name=name, **fields) for name in names]

    def step(kind, **fields):
        tag = getattr(schema.ProcessUnitOptions, kind)
        return table("ProcessUnit", optionsType=tag, options=table(kind, **fields))

    def content(kind, **fields):
        tag, member = getattr(schema.ContentProperties, kind), table(kind, **fields)
        axes = table("ValueRange", min=1, max=2)
        return table("Content", contentPropertiesType=tag, contentProperties=member, range=axes)

    def tensor(content, **fields):
        return table("TensorMetadata", name="t", description="d", content=content, **fields)

    image = tensor(
        content("ImageProperties", colorSpace=1, defaultSize=table("ImageSize", width=8, height=6)),
        dimensionNames=["n", "h", "w", "c"],
        processUnits=[step("NormalizationOptions", mean=[1.5] * 3, std=[0.3] * 3)],
        stats=table("Stats", max=[2.0], min=[-1.0]),
    )
    classes = tensor(
        content("FeatureProperties"),
        processUnits=[
            step("ScoreCalibrationOptions", scoreTransformation=2, defaultScore=0.25),
            step("ScoreThresholdingOptions", globalScoreThreshold=0.5),
        ],
        associatedFiles=files("en.txt", "fr.txt", type=2, locale="x", version="3", description="e"),
    )
    words = files("words.txt", type=5)
    main = table(
        "SubGraphMetadata",
        name="main",
        description="f",
        inputTensorMetadata=[image],
        outputTensorMetadata=[classes],
        associatedFiles=files("notes.txt"),
        inputProcessUnits=[
            step("BertTokenizerOptions", vocabFile=words),
            step("SentencePieceTokenizerOptions", sentencePieceModel=files("sp"), vocabFile=words),
        ],
        outputProcessUnits=[step("RegexTokenizerOptions", delimRegexPattern=",", vocabFile=words)],
        inputTensorGroups=[table("TensorGroup", name="in", tensorNames=["t"])],
        outputTensorGroups=[table("TensorGroup", name="out", tensorNames=["t", "u"])],
        customMetadata=[table("CustomMetadata", name="mine", data=[1, 255, 3])],
    )
    boxes = content("BoundingBoxProperties", index=[1, 0, 3, 2], type=2, coordinateType=1)
    sound = content("AudioProperties", sampleRate=44100, channels=2)
    second = table("SubGraphMetadata", outputTensorMetadata=[tensor(boxes), tensor(sound)])
    texts = {field: field for field in ("name", "description", "version", "author", "license")}
    root = table(
        "ModelMetadata", associatedFiles=files("README"), minParserVersion="1.5.0", **texts
    )
    root.subgraphMetadata = [main, second]

    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), b"M001")
    return list(builder.Output())


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*sys.argv[2:3], *map(np.load, sys.argv[3:]))
    print(json.dumps(result, default=plain))
