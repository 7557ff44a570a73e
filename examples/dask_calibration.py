"""Calibrates on a Dask cluster: a map over shards of the data, and a sum of their statistics.

python examples/dask_calibration.py MODEL OUT.tflite SHARD.npz ...
"""

import sys

from distributed import Client

import litesmith


def quantize(client: Client, model: str, shards: list[str]) -> litesmith.Model:
    """Every worker must be able to read the model and the shards."""
    measured = [client.submit(litesmith.calibrate, model, shard) for shard in shards]
    statistics = client.submit(sum, measured).result()
    return litesmith.convert(model, quantize="int8", effort="fast", statistics=statistics)


if __name__ == "__main__":
    model, output, *shards = sys.argv[1:]
    # With a scheduler's address in place of these arguments, this uses other machines.
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        quantize(client, model, shards).save(output)
