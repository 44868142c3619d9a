"""Images as a stream of strips of rows, so that none is ever whole in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from difftex.sampling.mips.resizing import box
from difftex.sampling.texture import Shape

Strips = Iterable[np.ndarray]  # float32 [rows, W, C], from the top.


def regrouped(strips: Strips, rows: int) -> Iterator[np.ndarray]:
    held = np.empty(0)
    for strip in strips:
        held = np.concatenate([held, strip]) if len(held) else strip
        while len(held) >= rows:
            yield held[:rows]
            held = held[rows:]
    if len(held):
        yield held


def halved(strips: Strips, height: int, width: int) -> Iterator[np.ndarray]:
    """The next level of `mipmap`, each row as soon as the rows under it have come."""
    (rows, row_weights), columns = (box(n, max(n // 2, 1)) for n in (height, width))
    held, first, done = np.empty(0), 0, 0
    for strip in strips:
        narrow = _weighted(strip.swapaxes(0, 1), *columns).swapaxes(0, 1)
        held = np.concatenate([held, narrow]) if len(held) else narrow
        ready = int(np.searchsorted(rows[:, -1], first + len(held)))
        yield _weighted(held, rows[done:ready] - first, row_weights[done:ready])
        held, first, done = held[2 * ready - first :], 2 * ready, ready


def _weighted(lines: np.ndarray, index: np.ndarray, weight: np.ndarray) -> np.ndarray:
    shares = weight.T.astype(np.float32)[..., None, None]
    return np.sum([share * lines[i] for i, share in zip(index.T, shares, strict=True)], axis=0)


def unspilled(spill: Path, shape: Shape) -> Iterator[np.ndarray]:
    with spill.open("rb") as file:
        while (values := np.fromfile(file, np.float32, np.prod(shape))).size:
            yield values.reshape(-1, *shape[1:])
    spill.unlink()
