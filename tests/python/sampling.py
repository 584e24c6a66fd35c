"""What the tests of the operators that sample bilinearly share."""

import ml_dtypes
import numpy as np
from support import at_end_of_page

import ferrule

FLOAT_TYPES = [np.float32, np.float16, ml_dtypes.bfloat16]
WILD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**63]


def call(device, op, *inputs):
    """Runs an operator with every input that is present on the device."""
    if device == "cpu://":
        return op(*(each if each is None else at_end_of_page(each) for each in inputs))
    return op(*(each if each is None else ferrule.Tensor(each).to(device, copy=True) for each in inputs)).numpy()


def bilinear(image, y, x):
    """Samples [height, width, ...] at the points (y, x) in float64, with zeros round it."""
    height, width = image.shape[:2]
    padded = np.pad(image.astype(np.float64), [(1, 2), (1, 2)] + [(0, 0)] * (image.ndim - 2))
    y, x = (np.clip(np.nan_to_num(at, nan=-1), -1, size) + 1 for at, size in ((y, height), (x, width)))
    top, left = y.astype(int), x.astype(int)
    down, across = (part.reshape(part.shape + (1,) * (image.ndim - 2)) for part in (y - top, x - left))
    upper, lower = (padded[row, left] * (1 - across) + padded[row, left + 1] * across for row in (top, top + 1))
    return upper * (1 - down) + lower * down


def assert_agrees(actual, wanted, dtype=np.float32, what=""):
    """To within float32's arithmetic, and one rounding to the result's type."""
    assert (actual.dtype, actual.shape) == (dtype, wanted.shape), what
    noise = 3e-5 * np.abs(wanted).max(initial=1)
    rounding = float(ml_dtypes.finfo(dtype).eps) / 2
    np.testing.assert_allclose(actual.astype(np.float64), wanted, rounding, noise, err_msg=str(what))
