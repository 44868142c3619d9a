"""Fit BC1, BC4 and BC5 blocks through the sampler, against encoding mips afterwards.

Run as `python -m experiments.compressed_fit`. Writes metrics.json, figure.png and each case's
fitted blocks as a DDS file under --out.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import typer
from jax import Array
from matplotlib.figure import Figure
from PIL import Image

import difftex as dt
from difftex import fitting, scene, surface
from experiments import common, ground, planes
from experiments.common import Out, Quick, Seed
from experiments.mip_optimization import (
    ANISOTROPIC,
    BIASES,
    TRILINEAR,
    VIEWS,
    Chain,
    Frames,
    Renderer,
    fit_colors,
)

SIZE, DATA_SIZE = 1024, 256  # At most: of the colours, and of the grey and normal maps.
FIT_BIASES = [i / 4 for i in range(-10, 1)]
LIGHTS = [[1.0, 0.3, 0.7], [-0.3, 1.0, 0.7]]
ASTC = ["astc4x4", "astc5x5", "astc6x6", "astc8x8"]
COLOR_FORMATS = ["bc3", "bc7", "etc2", *ASTC, "uint8", "uint16", "float16", "float32"]
PILLOW_MODES = {"bc1": "RGBA", "bc3": "RGBA", "bc4": "L", "bc5": "RGB", "bc7": "RGBA"}


def lit(colors: Array) -> Array:
    """A normal map's x and y, as matte white under each of two low lights."""
    normals = surface.decode_normals(colors)
    lights = map(scene.DirectionalLight, LIGHTS)
    return jnp.concatenate([scene.shade(normals, each, model="lambert") for each in lights], -1)


class LitRenderer(Renderer):
    @property
    def shade(self) -> Callable[[Array], Array]:
        return lit


class Case(NamedTuple):
    renderer: Renderer
    image: np.ndarray
    format: Any
    other_formats: list[str]


class Shipped(NamedTuple):
    chain: Chain  # As it was read back from a file.
    size: int  # Of that file, in bytes.


def make_cases(colors: np.ndarray, small: np.ndarray, quick: bool) -> dict[str, Case]:
    grey = small.mean(axis=-1, keepdims=True)
    normals = surface.height_to_normals(grey, (grey.shape[1] / 4, grey.shape[0] / 4))
    xy = np.asarray(surface.encode_normals(normals))[..., :2]
    cases = {
        "colour, trilinear": Case(Renderer(TRILINEAR), colors, "bc1", COLOR_FORMATS),
        "colour, anisotropic": Case(Renderer(ANISOTROPIC), colors, "bc1", []),
        "grey": Case(Renderer(TRILINEAR), grey, "bc4", ["etc2", "uint8"]),
        "lit normals": Case(LitRenderer(TRILINEAR), xy, "bc5", ["etc2", "uint8"]),
    }
    return dict(list(cases.items())[:1]) if quick else cases


def through_file(content: Any, like: dt.Texture, format: str) -> tuple[dt.Texture, int]:
    """Save a texture or encoded blocks, and read them back. Pillow decodes every BCn level."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "texture.dds" if format in PILLOW_MODES else "texture.ktx2")
        dt.save(path, content, format if content is like else None)
        stored, channels = path.read_bytes(), like.texels.shape[-1]
        if format not in PILLOW_MODES:
            texels = dt.load(path).texels[:, :channels]
            return dt.Texture(texels, like.level_shapes, "2d"), len(stored)
    end, levels = len(stored), []
    for height, width in reversed(like.level_shapes):  # A DDS file ends with its coarsest level.
        end -= math.ceil(height / 4) * math.ceil(width / 4) * (8 if format[2] in "14" else 16)
        mode, number = PILLOW_MODES[format], int(format[2])
        level = Image.frombytes(mode, (width, height), stored[end:], "bcn", number)
        levels.insert(0, np.reshape(level, (height * width, -1))[:, :channels])
    texels = jnp.asarray(np.concatenate(levels) / np.float32(255))
    return dt.Texture(texels, like.level_shapes, "2d"), len(stored)


def frame_sets(image: np.ndarray, shade: Any, seed: int, quick: bool) -> list[Frames]:
    """Views for training, which are of the texels as they are, then for validation and testing."""
    rng = np.random.default_rng(seed)
    sizes = [(256, 8), (16, 16), (16, 16)] if quick else [(1024, 8), (256, 16), (128, 48)]
    views = [planes.cameras(rng, count, pixels, **VIEWS) for count, pixels in sizes]
    samples = [144, 233, 233] if quick else [144, 610, 987]
    return [
        Frames(planes.lookups(each, image.shape), planes.truth(image, each, n, shading))
        for each, n, shading in zip(views, samples, [jnp.asarray, shade, shade], strict=True)
    ]


def fit_blocks(case: Case, mips: dt.Texture, bias: float, steps: int) -> fitting.Blocks:
    """Blocks whose shaded, filtered lookups are nearest to those of the fitted mips."""
    render = case.renderer.biased
    lookups, weights = fitting.covering_lookups(mips, case.renderer.sampler, lod_bias=bias)
    start, data = fitting.to_blocks(mips, case.format), (bias, lookups)
    options: dict[str, Any] = {"targets": render(mips, data), "weights": weights, "steps": steps}
    return fitting.fit_blocks(render, start, data, **options).params


def compare(
    case: Case, train: Frames, validation: Frames, path: Path, quick: bool
) -> dict[str, dict[str, Shipped]]:
    """By format and by method, with the biases that suit each best on the validation views."""
    box, kaiser = dt.mipmap(case.image), dt.mipmap(case.image, filter="kaiser")
    kaiser = dt.Texture(kaiser.texels.clip(0, 1), box.level_shapes, "2d")
    fitted = cache(partial(fit_colors, Renderer(case.renderer.sampler), kaiser, train))
    score = partial(case.renderer.score, frames=validation)

    def ship(content: Any, format: str) -> Shipped:
        like = content if isinstance(content, dt.Texture) else box
        texture, size = through_file(content, like, format)
        return Shipped(max((Chain(texture, bias) for bias in BIASES), key=score), size)

    def best_fit(encode: Callable[[dt.Texture], Any], format: str) -> tuple[Shipped, float]:
        """Also the bias that the mips were fitted for, which need not be the sampler's."""
        shipped = cache(lambda bias: ship(encode(fitted(bias)), format))
        choices = {"bias": [-1.0] if quick else FIT_BIASES}
        bias = common.tune(lambda bias: score(shipped(bias).chain), choices)["bias"]
        return shipped(bias), bias

    results = {
        format: {"box": ship(box, format), "fitted mips": best_fit(lambda mips: mips, format)[0]}
        for format in [case.format, *case.other_formats]
    }
    nearest, bias = best_fit(lambda m: fitting.to_blocks(m, case.format).encoded(), case.format)
    blocks = fit_blocks(case, fitted(bias), nearest.chain.bias, 8 if quick else 20).encoded()
    dt.save(path, blocks)
    results[case.format] |= {
        "Kaiser": ship(kaiser, case.format),
        "nearest blocks": nearest,
        "fitted blocks": ship(blocks, case.format),
    }
    return results


def draw(pictures: dict[str, Array], results: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=[3, 4.2])
    for plot, (name, picture) in zip(top.subplots(1, 4), pictures.items(), strict=True):
        common.show(plot, picture, name)
    charts = {case: formats for case, formats in results.items() if len(formats) > 1}
    widths = [len(formats) + 3 for formats in charts.values()]
    plots = bottom.subplots(1, len(charts), squeeze=False, width_ratios=widths)[0]
    for plot, (case, formats) in zip(plots, charts.items(), strict=True):
        for method, marker in {"box": "o", "fitted mips": "s", "fitted blocks": "*"}.items():
            rows = [methods[method] for methods in formats.values() if method in methods]
            plot.scatter(
                *([r[k] for r in rows] for k in ("bits", "psnr")), marker=marker, label=method
            )
        for i, (format, methods) in enumerate(formats.items()):
            at = methods["fitted mips"]["bits"], methods["fitted mips"]["psnr"]
            offset = 5, -9 if i % 2 else 3
            plot.annotate(format, at, offset, textcoords="offset points", fontsize="small")
        plot.set_xscale("log", base=2)
        plot.xaxis.set_major_formatter("{x:g}")
        plot.margins(0.12)
        plot.set(title=case, xlabel="bits a texel", ylabel="held-out PSNR (dB)")
    plots[0].legend(loc="lower right")
    figure.savefig(path, dpi=80)


def main(
    image: Annotated[Path | None, typer.Argument(help="The texture. Tiles by default.")] = None,
    out: Out = Path("results/compressed_fit"),
    seed: Seed = 0,
    quick: Quick = False,
) -> None:
    """Compare box mips, fitted mips and fitted blocks at equal bytes, and chart every format."""
    size = 32 if quick else SIZE
    with common.one_line_errors():
        colors = ground.tiles(min(size, 512)) if image is None else common.read_image(image, size)
        out.mkdir(parents=True, exist_ok=True)
    colors = colors.clip(0, 1)
    results: dict[str, Any] = {}
    pictures: dict[str, Array] = {}
    frames = {}
    for name, case in make_cases(colors, colors[:DATA_SIZE, :DATA_SIZE], quick).items():
        if case.format not in frames:
            frames[case.format] = frame_sets(case.image, case.renderer.shade, seed, quick)
        train, validation, test = frames[case.format]
        path = out / f"{'_'.join(name.replace(',', '').split())}.dds"
        with common.one_line_errors():  # The codecs may not be installed.
            shipped = compare(case, train, validation, path, quick)
        results[name] = {format: {} for format in shipped}
        for format, methods in shipped.items():
            for method, (chain, size) in methods.items():
                psnr, bits = case.renderer.score(chain, test), 8 * size / len(chain.texture.texels)
                row = {"psnr": psnr, "bias": chain.bias, "bytes": size, "bits": bits}
                results[name][format][method] = row
                print(f"{name:20} {format:8} {method:15} {psnr:.2f} dB, bias {chain.bias:g}")
        if not pictures:
            view = int(
                np.argsort(abs(test.lookups["duv_dx"]).mean((1, 2, 3)))[len(test.truth) // 3]
            )
            pictures["truth"] = test.truth[view]
            for method in ("box", "fitted mips", "fitted blocks"):
                render = case.renderer.render(shipped["bc1"][method].chain, test.lookups)[view]
                pictures[f"BC1 error x 6: {method}"] = 0.5 + 6 * (render - test.truth[view])
    common.write_metrics(out, {"seed": seed, "results": results})
    draw(pictures, results, out / "figure.png")


if __name__ == "__main__":
    typer.run(main)
