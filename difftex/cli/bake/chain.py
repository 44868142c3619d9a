"""A recipe's mip chain: as a GPU filters it, and as the file stores it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import difftex as dt
from difftex import surface
from difftex.cli.bake.pixels import Pixels
from difftex.cli.bake.recipe import Recipe


def finest_level(pixels: Pixels, recipe: Recipe) -> np.ndarray:
    """The image with the recipe's channels, z included, and not yet clipped."""
    if recipe.role == "normal":
        color = (pixels.vectors() + 1) / 2
    else:
        color = (
            pixels.color
            if "l" in recipe.channels or not pixels.grey
            else pixels.color.repeat(3, -1)
        )
    if pixels.alpha is None or "a" not in recipe.channels:
        return color
    return np.concatenate([color, pixels.alpha], axis=-1)


@partial(jax.jit, static_argnames="recipe")
def linear_chain(image: Array, recipe: Recipe) -> dt.Texture:
    wrap = recipe.sampler.wrap
    image = _tidied(on_color(dt.srgb_to_linear, image) if recipe.from_srgb else image, recipe)
    if recipe.alpha_weighted:
        # Bilinear lookups read the colour under clear texels, which is often black.
        visible = image[..., -1] > 0
        image = on_color(lambda color: dt.fill_holes(color, visible, wrap=wrap), image)
    chain = dt.mipmap(
        image,
        filter=recipe.filter,
        wrap=wrap,
        alpha_weighted=recipe.alpha_weighted,
        alpha_cutoff=recipe.alpha_cutoff,
    )
    return tidy(chain, recipe)


@partial(jax.jit, static_argnames="recipe")
def tidy(chain: dt.Texture, recipe: Recipe) -> dt.Texture:
    """Within the format's range, and with normals of unit length."""
    return replace(chain, texels=_tidied(chain.texels, recipe))


@partial(jax.jit, static_argnames="recipe")
def stored_chain(linear: dt.Texture, recipe: Recipe) -> dt.Texture:
    texels = on_color(dt.linear_to_srgb, linear.texels) if recipe.srgb else linear.texels
    return replace(linear, texels=texels[:, : len(recipe.channels)])


def on_color(function: Callable[[Array], Array], values: Array) -> Array:
    """Leave alone the alpha that ends 2 or 4 channels."""
    count = 3 if values.shape[-1] > 2 else 1
    return jnp.concatenate([function(values[..., :count]), values[..., count:]], axis=-1)


def _tidied(values: Array, recipe: Recipe) -> Array:
    if recipe.role == "normal":
        values = on_color(lambda c: surface.encode_normals(surface.decode_normals(c)), values)
    return values.clip(*recipe.value_range)
