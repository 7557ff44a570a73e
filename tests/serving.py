"""Runs a SavedModel as its users do, with TensorFlow's default settings.

Another process imports this too, so it must not import `support`, which changes those settings.
"""

import tensorflow as tf


def load_in_python(path, calls):
    """`calls` are signatures and their inputs, which run in order on one loaded model."""
    model = tf.saved_model.load(path)
    results = [
        model.signatures[signature](**{name: tf.constant(x) for name, x in inputs.items()})
        for signature, inputs in calls
    ]
    return [{name: y.numpy() for name, y in result.items()} for result in results]


def load_in_a_session(path, calls):
    """As TensorFlow Serving does."""
    v1 = tf.compat.v1
    with v1.Session(graph=tf.Graph(), config=v1.ConfigProto()) as session:
        signatures = v1.saved_model.load(session, ["serve"], path).signature_def
        return [
            session.run(
                {name: y.name for name, y in signatures[signature].outputs.items()},
                {signatures[signature].inputs[name].name: x for name, x in inputs.items()},
            )
            for signature, inputs in calls
        ]
