"""Tries the installed Python package on the example. It needs nothing but NumPy."""

from pathlib import Path

import numpy as np

import litesmith

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "shapes"


def main() -> None:
    source, images = EXAMPLE / "saved_model", np.load(EXAMPLE / "calibration.npz")["image"]
    batches = (np.float32(image[None]) for image in images)
    model = litesmith.convert(source, quantize="int8", calibration=batches, verify=True)
    print(model)
    wanted, found = (litesmith.run(each, images)["output_0"] for each in (source, model))
    assert set(wanted.argmax(1)) == {0, 1, 2, 3}
    np.testing.assert_allclose(found, wanted, atol=0.1)


if __name__ == "__main__":
    main()
