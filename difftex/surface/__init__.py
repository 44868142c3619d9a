"""Bump, normal and displacement mapping."""

from difftex.surface.bump import bump_normal, slopes
from difftex.surface.normal_maps import (
    decode_normals,
    encode_normals,
    height_to_normals,
    tangent_to_world,
)
from difftex.surface.normal_mips import normal_mipmap, toksvig_roughness

__all__ = [
    "bump_normal",
    "decode_normals",
    "encode_normals",
    "height_to_normals",
    "normal_mipmap",
    "slopes",
    "tangent_to_world",
    "toksvig_roughness",
]
