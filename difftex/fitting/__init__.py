"""Fit textures through the sampler, by gradient descent or by least squares."""

from difftex.fitting.block_fit import fit_blocks, to_blocks
from difftex.fitting.blocks import Blocks, block_compressed
from difftex.fitting.gauss_newton import least_squares
from difftex.fitting.loop import fit, step
from difftex.fitting.losses import Loss
from difftex.fitting.mip_filters import fit_mip_filters
from difftex.fitting.mip_recovery import recover_mips
from difftex.fitting.observations import Observation, observe
from difftex.fitting.parameterizations import (
    free_mips,
    laplacian_bands,
    laplacian_pyramid,
    tied_mips,
)
from difftex.fitting.plane_lookups import covering_lookups
from difftex.fitting.problem import FitResult
from difftex.fitting.recovery import Recovery, recover
from difftex.fitting.texel_coverage import coverage

__all__ = [
    "Blocks",
    "FitResult",
    "Loss",
    "Observation",
    "Recovery",
    "block_compressed",
    "coverage",
    "covering_lookups",
    "fit",
    "fit_blocks",
    "fit_mip_filters",
    "free_mips",
    "laplacian_bands",
    "laplacian_pyramid",
    "least_squares",
    "observe",
    "recover",
    "recover_mips",
    "step",
    "tied_mips",
    "to_blocks",
]
