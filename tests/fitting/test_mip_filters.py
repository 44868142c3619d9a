import numpy as np
import pytest

import difftex as dt
from difftex import fitting
from tests.support import assert_close


def finest(texture, _):
    return texture.levels[0]


@pytest.mark.parametrize(("wrap", "padding"), [("repeat", "wrap"), ("clamp", "edge")])
def test_a_known_filter_is_found(wrap, padding, rng):
    image = rng.random((12, 16, 1), np.float32)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], padding)
    blurred = (padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]) / 4
    target, start = (image + blurred) / 2, dt.Texture.from_levels(dt.mipmap(image).levels[:2])
    fitted = fitting.fit_mip_filters(finest, start, None, targets=target, wrap=wrap)
    assert_close(fitted.levels, (target, start.levels[1]))
    kept = fitting.fit_mip_filters(finest, start, None, targets=target, wrap=wrap, keep_finest=True)
    assert_close(kept, start, 0)
    with pytest.raises(ValueError, match="not finite"):
        fitting.fit_mip_filters(finest, start, None, targets=target * np.nan, wrap=wrap)
