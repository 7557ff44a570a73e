"""`TFLiteConverter`, of TensorFlow 2 and of TensorFlow 1."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from .._api import inspect
from .._calling import call, scratch
from .._errors import OptionError
from .._live import Functions, with_file
from .._live.from_keras import is_keras_3
from .._native import Samples
from .._options import File, flags, word
from ._settings import Settings

Shapes = Mapping[str, Sequence[int | None]]


class TFLiteConverter(Settings):
    """Make one with a `from_` method, set its attributes, and call `convert`."""

    _model: Any = None
    _kind = "saved_model_dir"
    _selection: Mapping[str, Any] = {}
    _shapes: Shapes = {}

    def __init__(self, funcs: Sequence[Any] = (), trackable_obj: Any = None) -> None:
        super().__init__()
        names = [each.graph.name for each in funcs] if len(funcs) > 1 else ["serving_default"]
        if len(set(names)) < len(funcs):
            raise OptionError(f"the functions need different names, not {', '.join(names)}")
        self._model = Functions(dict(zip(names, funcs, strict=False)), trackable_obj)

    @classmethod
    def _of(cls, model: Any, kind: str, shapes: Shapes | None = None, **selection: Any) -> Self:
        converter = cls()
        converter._model, converter._kind = model, kind
        converter._shapes, converter._selection = shapes or {}, selection
        return converter

    @classmethod
    def from_keras_model(cls, model: Any) -> Self:
        # TensorFlow names the outputs of Keras 2 after their layers, unless they have keys.
        is_named = not (is_keras_3(model) or isinstance(getattr(model, "output", None), Mapping))
        names = getattr(model, "output_names", None) if is_named else None
        return cls._of(model, "keras_model_file", output_names=names)

    @classmethod
    def from_concrete_functions(cls, funcs: Sequence[Any], trackable_obj: Any = None) -> Self:
        if not funcs or not all(hasattr(each, "captured_inputs") for each in funcs):
            raise OptionError("give a list of concrete functions, from `get_concrete_function`")
        return cls(funcs, trackable_obj)

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: File,
        signature_keys: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
        *,
        input_arrays: Sequence[str] | None = None,
        input_shapes: Shapes | None = None,
        output_arrays: Sequence[str] | None = None,
        tag_set: Iterable[str] | None = None,
        signature_key: str | None = None,
    ) -> Self:
        """The keywords after `tags` are those of TensorFlow 1."""
        return cls._of(
            saved_model_dir,
            "saved_model_dir",
            input_shapes,
            saved_model_signature_key=signature_keys or signature_key,
            saved_model_tag_set=tags or tag_set,
            input_arrays=input_arrays,
            output_arrays=output_arrays,
        )

    @classmethod
    def from_frozen_graph(
        cls,
        graph_def_file: File | bytes,
        input_arrays: Sequence[str],
        output_arrays: Sequence[str],
        input_shapes: Shapes | None = None,
    ) -> Self:
        ends = {"input_arrays": input_arrays, "output_arrays": output_arrays}
        return cls._of(graph_def_file, "graph_def_file", input_shapes, **ends)

    @classmethod
    def from_keras_model_file(
        cls,
        model_file: File,
        input_arrays: Sequence[str] | None = None,
        input_shapes: Shapes | None = None,
        output_arrays: Sequence[str] | None = None,
        custom_objects: Mapping[str, Any] | None = None,
    ) -> Self:
        model: Any = model_file
        if custom_objects:
            import keras

            model = keras.models.load_model(model_file, custom_objects, compile=False)
        ends = {"input_arrays": input_arrays, "output_arrays": output_arrays}
        return cls._of(model, "keras_model_file", input_shapes, **ends)

    @classmethod
    def from_session(
        cls, sess: Any, input_tensors: Sequence[Any], output_tensors: Sequence[Any]
    ) -> Self:
        import tensorflow as tf

        freeze = tf.compat.v1.graph_util.convert_variables_to_constants
        graph = freeze(sess, sess.graph_def, [each.op.name for each in output_tensors])
        inputs, outputs = ([each.name for each in ends] for ends in (input_tensors, output_tensors))
        return cls.from_frozen_graph(graph.SerializeToString(), inputs, outputs)

    def get_input_arrays(self) -> list[str]:
        if names := self._selection.get("input_arrays"):
            return [name.removesuffix(":0") for name in names]
        signature = self._selection.get("saved_model_signature_key", ())
        tags = self._selection.get("saved_model_tag_set", ())
        found = inspect(self._model, signature=signature, tags=tags, allow_custom_ops=True)
        return [each["name"] for each in found["signatures"][0]["inputs"]]

    def convert(self) -> bytes:
        settings = self._flags()
        return self._on_file(partial(self._convert, settings, self._samples()))

    def _on_file(self, action: Callable[[Mapping[str, Any]], bytes]) -> bytes:
        """`action` gets the flags that say what to read."""

        def attempt(path: str, own: Mapping[str, Any]) -> bytes:
            # A live model may come as any kind of file.
            kind = "saved_model_dir" if own.get("inputs") else self._kind
            renamed = {"input_arrays" if name == "inputs" else name: own[name] for name in own}
            return action({kind: path, **renamed, **stated})

        stated = {name: value for name, value in self._selection.items() if value}
        if self._shapes or self.quantized_input_stats:
            stated.update(self._by_input())
        return with_file(self._model, None, attempt)

    def _by_input(self) -> dict[str, Any]:
        """The flags that have a value for each input."""
        names, found = self.get_input_arrays(), dict[str, Any]()
        for name in [*self._shapes, *self.quantized_input_stats]:
            if name not in names:
                raise OptionError(f"there is no input `{name}`; the inputs are {', '.join(names)}")
        if self._shapes:
            shapes = (",".join(map(word, self._shapes.get(name) or [])) for name in names)
            found["input_shapes"] = ":".join(shapes)
        if stats := self.quantized_input_stats:
            if len(stats) < len(names):
                raise OptionError("`quantized_input_stats` needs an entry for each input")
            means, deviations = zip(*(stats[name] for name in names), strict=True)
            found.update(mean_values=means, std_dev_values=deviations)
        return {"input_arrays": names, **found}

    @staticmethod
    def _convert(
        settings: Mapping[str, Any], data: Samples | None, source: Mapping[str, Any]
    ) -> bytes:
        with scratch() as folder:
            output = folder / "model.tflite"
            call(
                ["tflite-convert", *flags({**source, **settings, "output_file": output}, "_")], data
            )
            return output.read_bytes()
