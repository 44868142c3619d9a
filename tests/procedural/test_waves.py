"""The three kinds of water, against their formulas."""

import jax
import numpy as np
import pytest

from difftex.procedural import concentric_waves, parallel_waves, raindrop_rings, random_waves
from tests.support import assert_close, assert_finite

KEY = jax.random.key(0)


def test_parallel_waves_travel_along_their_wavevectors(rng):
    points, t = rng.normal(size=(50, 2)), rng.normal(size=(3, 1))
    k, (amplitude, speed, phase) = rng.normal(size=(4, 2)), rng.normal(size=(3, 4))
    velocity = speed[:, None] * k / np.linalg.norm(k, axis=-1, keepdims=True)
    angles = ((points[:, None] - velocity * t[..., None, None]) * k).sum(axis=-1) + phase
    heights = parallel_waves(points, t, wavevector=k, amplitude=amplitude, speed=speed, phase=phase)
    assert_close(heights, np.cos(angles) @ amplitude)


def test_a_long_footprint_damps_only_the_waves_that_run_along_it():
    k = np.array([[3.0, 4.0]])
    heights = parallel_waves([0, 0], wavevector=k, dp_dx=[[30, 40], [-40, 30]], dp_dy=[0, 0])
    assert_close(heights, np.array([0, 1]))


def test_random_waves_fill_their_bounds():
    bounds = {"amplitude": (0.1, 0.2), "wavelength": (2, 5), "direction": (-0.5, 1)}
    waves = jax.jit(lambda key: random_waves(key, 2000, speed=3, **bounds))(KEY)
    x, y = np.asarray(waves["wavevector"]).T
    drawn = [waves["amplitude"], 2 * np.pi / np.hypot(x, y), np.arctan2(y, x)]
    for values, (low, high) in zip(np.array(drawn), bounds.values(), strict=True):
        assert 0 <= values.min() - low < 0.01 * (high - low)
        assert 0 <= high - values.max() < 0.01 * (high - low)
    assert abs(np.corrcoef(drawn) - np.eye(3)).max() < 0.08
    assert (np.asarray(waves["speed"]) == 3).all()


def test_concentric_waves_sum_over_their_centres(rng):
    points, centres = rng.normal(size=(50, 3)), rng.normal(size=(2, 3))
    radii = np.linalg.norm(points[:, None] - centres, axis=-1)
    wave = {"wavenumber": [3, 5], "amplitude": 0.5, "angular_frequency": 2}
    expected = 0.5 * np.cos(radii * [3, 5] - 2 * 0.7).sum(axis=-1)
    assert_close(concentric_waves(points, 0.7, center=centres, **wave), expected)


@pytest.mark.parametrize("edge", [0, 0.25])
def test_a_ring_of_constant_width_grows_from_the_impact(edge):
    radius, age = np.arange(0.005, 4, 0.01), np.array([[-0.1], [0], [0.5], [1.25]])
    drop = {"center": [1, 2], "wavenumber": 9, "angular_frequency": 4, "width": 0.8, "speed": 2}
    points = radius[:, None] * [0.6, 0.8] + [1, 2]
    heights = np.asarray(
        raindrop_rings(points, 3 + age, impact_time=3, edge=edge, decay=0.5, **drop)
    )
    wave, depth = (
        np.exp(-0.5 * age) * np.cos(9 * radius - 4 * age),
        0.4 - abs(radius - 2 * age - 0.4),
    )
    full = (depth > 0.8 * edge) & (age >= 0)
    assert_close(heights[full], wave[full])
    np.testing.assert_array_equal(heights != 0, (depth > 0) & (age >= 0))
    assert (abs(np.diff(heights)).max() < 0.15) == (edge > 0)


def test_gradients_are_finite_at_centres_rims_and_impacts():
    def height(points, t, ripple, ring, k):
        rings = raindrop_rings(points, t, **ripple, **ring)
        flat = parallel_waves(points, t, wavevector=k)
        return (concentric_waves(points, t, **ripple) + rings + flat).sum()

    ripple = {"center": np.zeros(2), "wavenumber": 5.0}
    ring = {"width": np.array([1.0, 1, 0]), "edge": np.array([0, 0.25, 0.25]), "speed": 1.0}
    points, t = np.array([[0.0, 0], [1, 0], [0, 2]]), np.array([[-1.0], [0], [1]])
    slopes = jax.jit(jax.grad(height, range(5)))(points, t, ripple, ring, np.zeros(2))
    assert_finite(slopes)
    assert not slopes[0][0].any()
