"""Parametric surfaces, in JAX or NumPy."""

import jax.numpy as jnp
import numpy as np


def sphere(uv, xp=jnp):
    """Q_u x Q_v points inward, as it does wherever an image is not mirrored."""
    turn, drop = 2 * np.pi * uv[..., 0], np.pi * uv[..., 1]
    return xp.stack([xp.sin(drop) * xp.sin(turn), xp.cos(drop), xp.sin(drop) * xp.cos(turn)], -1)


def plane(uv):
    return jnp.stack([uv[..., 0], uv[..., 1], 0 * uv[..., 0]], -1)


def tangents(surface, uv):
    """By central differences, in float64."""
    return [(surface(uv + step) - surface(uv - step)) / 2e-6 for step in 1e-6 * np.eye(2)]


def normalized(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
