"""The triangle mesh."""

from __future__ import annotations

from dataclasses import dataclass, field

import jax
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from difftex.sampling.sampler import Wrap


@dataclass(frozen=True, kw_only=True, eq=False)
class Material:
    """What a mesh file says about one of its materials.

    Attributes:
        name: As in the file.
        base_color: Its own colour texture, in sRGB with the top row first, or None.
        wrap: That texture's wrap modes for (u, v).
    """

    name: str
    base_color: UInt8[np.ndarray, "H W C"] | None = field(default=None, repr=False)
    wrap: tuple[Wrap, Wrap] = ("repeat", "repeat")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True, eq=False)
class Mesh:
    """Triangles with uvs, as a pytree. Move its vertices with `dataclasses.replace`.

    Attributes:
        vertices: World-space positions.
        faces: Indices into the vertices, anticlockwise from the front. Both sides are drawn.
        uv: With v = 0 on an image's top row. NaN on parts that have no texture and only occlude.
        normals: Shading normals. Where they are None or zero, faces are flat.
        face_materials: Each face's index into `materials`.
        materials: Those of the file that the mesh came from.
    """

    vertices: Float[Array | np.ndarray, "V 3"]
    faces: Int[Array | np.ndarray, "F 3"]
    uv: Float[Array | np.ndarray, "V 2"]
    normals: Float[Array | np.ndarray, "V 3"] | None = None
    face_materials: Int[Array | np.ndarray, " F"] | None = None
    materials: tuple[Material, ...] = field(default=(), metadata={"static": True})


def textured_faces(mesh: Mesh) -> np.ndarray:
    """True for each face whose corners all have uvs."""
    return np.asarray(np.isfinite(np.asarray(mesh.uv)[mesh.faces]).all(axis=(1, 2)))


def check_mesh(mesh: Mesh) -> None:
    """Refuse arrays that do not fit together. The constructor also gets pytree placeholders."""
    if not isinstance(mesh, Mesh):
        raise TypeError(
            f"mesh is of type {type(mesh).__name__}; expected a difftex.scene.Mesh, as from "
            "load_mesh or difftex.surface.tessellate."
        )
    vertices, faces = max(len(mesh.vertices), 1), max(len(mesh.faces), 1)
    shapes = {"vertices": (vertices, 3), "faces": (faces, 3), "uv": (vertices, 2)}
    if mesh.normals is not None:
        shapes["normals"] = vertices, 3
    for name, shape in shapes.items():
        if (came := getattr(getattr(mesh, name), "shape", None)) != shape:
            raise ValueError(
                f"mesh.{name} has shape {came}; expected an array of shape {shape}. Faces are "
                "triangles, and a vertex on a uv seam is listed once for each of its uvs."
            )
    if not np.issubdtype(mesh.faces.dtype, np.integer):
        raise TypeError(f"mesh.faces has dtype {mesh.faces.dtype}; expected integers.")
    if isinstance(mesh.faces, jax.core.Tracer):
        return
    indices = np.asarray(mesh.faces)
    if indices.min() < 0 or indices.max() >= vertices:
        raise ValueError(
            f"mesh.faces runs from {indices.min()} to {indices.max()}; expected indices from 0 to "
            f"{vertices - 1}."
        )
