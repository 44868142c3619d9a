import numpy as np
import pytest

import difftex as dt


@pytest.fixture(scope="session")
def tiled(tmp_path_factory):
    """Noise whose sides are odd, with a last column of tiles that is one texel wide."""
    path = tmp_path_factory.mktemp("streaming") / "noise.tx"
    image = np.random.default_rng(0).integers(0, 256, (75, 97, 3), np.uint8)
    dt.streaming.make_tiled(path, image, tile=16)
    return path
