"""What an image is for, from the words of its file's name and from its pixels."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from difftex.cli.bake.pixels import OVERSHOOT, Pixels

Role = Literal["albedo", "normal", "data", "cut-out", "hdr"]


class Decision(NamedTuple):
    role: Role
    why: str


class _Words(NamedTuple):
    """Terms mean a kind of map and nothing else. Hints may name the material instead."""

    role: Role
    terms: str
    hints: str
    fits_hint: Callable[[Pixels], bool]


def _is_grey(pixels: Pixels) -> bool:
    return pixels.nearly_grey


def _is_normal(pixels: Pixels) -> bool:
    has_two_axes = not (pixels.grey and pixels.alpha is None)
    return has_two_axes and (
        pixels.normals.possible or (pixels.packed and pixels.normals.lean < 0.3)
    )


_HEIGHTS = _Words(
    "data",
    "disp displacement displace heightmap",
    "height bump depth terrain elevation h",
    _is_grey,
)
_OTHER_DATA = [
    _Words(
        "data",
        "roughness rgh metalness ao occlusion occ glossiness smoothness cavity curvature thickness",
        "rough metal metallic gloss spec specular reflection refl mask r m s",
        _is_grey,
    ),
    _Words(
        "data",
        "orm rma mra mro rmo maskmap flowmap",
        "arm packed rough metallic mask flow mr",
        lambda pixels: pixels.packed,
    ),
    _Words("cut-out", "opacity", "alpha cutout transparency", _is_grey),
]
_WORDS = [
    _Words(
        "albedo",
        "albedo alb diffuse diff dif basecolor basecolour basemap col emissive emission",
        "color colour base glow d c bc",
        lambda _: True,
    ),
    _Words("normal", "", "normal normals nor norm nrm nrml nml nm n ddn", _is_normal),
    _HEIGHTS,
    *_OTHER_DATA,
]
_FILLER = re.compile(r"\d+|k|px|gl|dx|map|tex|png|jpg")
_RUN_TOGETHER = re.compile(
    "(albedo|diffuse|basecolou?r|normal|roughness|metallic|metalness|occlusion|displacement"
    "|height(?!map)|opacity|emissive|specular|^bump(?=map)|^colou?r(?=map))"
)


def decide(stem: str, pixels: Pixels) -> Decision:
    """The role of the file with this name, less its folder and its extension."""
    named = _named(stem, pixels)
    if pixels.normals.certain and (named is None or named[1].role != "normal"):
        despite = f", despite '{named[0]}' in its name" if named else ""
        return Decision("normal", f"its pixels are unit vectors{despite}")
    if named is None:
        return _from_pixels(pixels)
    role, why = named[1].role, f"its name has '{named[0]}'"
    if role == "cut-out" and not (pixels.hard_edged and (pixels.grey or pixels.alpha is not None)):
        return Decision("data", f"{why}, and it has no hard edges to cut along")
    return _color(pixels, why) if role == "albedo" else Decision(role, why)


def may_be_height(stem: str, pixels: Pixels) -> bool:
    named = _named(stem, pixels)
    return pixels.grey and (named is None or named[1] not in _OTHER_DATA)


def _from_pixels(pixels: Pixels) -> Decision:
    if pixels.normals.likely:
        return Decision("normal", "its pixels are unit vectors")
    if (pixels.color < -OVERSHOOT).mean() > 0.01:
        return Decision("data", "it holds negative values")
    if pixels.floats and pixels.channels > 2 and not (pixels.grey and pixels.in_range):
        return Decision("hdr", f"it holds floats, up to {pixels.color.max():.6g}")
    if pixels.grey and pixels.alpha is None:
        return Decision("data", "it is grey, and its name gives no role")
    return _color(pixels, "it is a picture, and its name gives no role that fits")


def _color(pixels: Pixels, why: str) -> Decision:
    if not pixels.in_range and pixels.color.max() > 1:
        return Decision("hdr", f"{why}, but its values reach {pixels.color.max():.6g}")
    if pixels.alpha is not None and pixels.hard_edged:
        return Decision("cut-out", f"{why}; its alpha is mostly all or nothing")
    return Decision("albedo", why)


def _named(stem: str, pixels: Pixels) -> tuple[str, _Words] | None:
    """The last term in a name, or else its last hint that the pixels bear out."""
    words = _split(stem)
    # A lone letter counts only as a suffix.
    words = [w for i, w in enumerate(words) if len(w) > 1 or 0 < i == len(words) - 1][::-1]
    pairs = [(word, kind) for word in words for kind in _WORDS]
    terms = ((word, kind) for word, kind in pairs if word in kind.terms.split())
    hints = (
        pair for pair in pairs if pair[0] in pair[1].hints.split() and pair[1].fits_hint(pixels)
    )
    return next(terms, None) or next(hints, None)


def _split(stem: str) -> list[str]:
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+", stem)
    words = (word for part in parts for word in _RUN_TOGETHER.split(part.lower()))
    return [word for word in words if word and not _FILLER.fullmatch(word)]
