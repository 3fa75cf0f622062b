import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn import functional

from octnnunet.imaging.resampling import resize


def test_upsampling_is_trilinear_and_can_skip_voxels():
    x, keep = torch.randn(2, 5, 7, 6), [slice(1, None, 2), slice(None), slice(0, None, 2)]
    expected = functional.interpolate(x[None], (5, 17, 13), mode="trilinear")[0]
    torch.testing.assert_close(resize(x, (5, 17, 13)), expected)
    torch.testing.assert_close(resize(x, (5, 17, 13), keep=keep), expected[:, *keep])


def test_downsampling_is_antialiased_and_aligned():
    x = torch.randn(1, 3, 40, 33)
    expected = functional.interpolate(x, (13, 20), mode="bicubic", antialias=True)
    torch.testing.assert_close(resize(x, (3, 13, 20), cubic=True), expected, atol=1e-5, rtol=0)
    ball = np.zeros((41, 40, 39), np.float32)
    ball[15:22, 18:27, 11:19] = 1
    restored = resize(resize(torch.from_numpy(ball), (20, 17, 21), cubic=True), ball.shape).numpy()
    assert ndimage.center_of_mass(restored) == pytest.approx(ndimage.center_of_mass(ball), abs=0.03)
