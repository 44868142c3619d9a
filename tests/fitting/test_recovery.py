from functools import cache

import numpy as np
import pytest

import difftex as dt
from difftex import fitting
from tests import scenes
from tests.support import assert_close, psnr

TRUTH, INSIDE = scenes.roof_texture()


@cache
def views(k):
    """Pictures on a magenta ground, with uv buffers from another renderer at k times their size."""
    pairs = []
    for camera in scenes.roof_cameras(8):
        rgba = scenes.photograph(scenes.roof(), camera, TRUTH, 8)
        picture = rgba[..., :3] * rgba[..., 3:] + np.float32([1, 0, 1]) * (1 - rgba[..., 3:])
        fine = camera.resized(k * camera.width, k * camera.height)
        pairs.append((picture, np.float32(scenes.cast_rays(scenes.roof(), fine).uv)))
    return pairs


def recover(k, change=lambda picture: picture, **options):
    observations = [fitting.observe(change(picture), uv) for picture, uv in views(k)]
    return fitting.recover(observations, (32, 32), **options)


@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.thinned(2)
def test_neither_the_background_nor_the_other_island_bleeds_in(k):
    result = recover(k)
    assert psnr(result.image[INSIDE], TRUTH[INSIDE]) > 40
    dark = (result.coverage > 0.5) & (np.arange(32) < 16)[None]
    assert result.image[dark].max() < 0.2


def test_a_seam_between_dark_and_light_spares_the_rims_of_its_islands():
    result = recover(4)
    seen = np.asarray(result.coverage) > 0.1
    assert psnr(result.image[seen], TRUTH[seen]) > 35


def test_supersampled_buffers_keep_the_pixels_on_seams():
    # A ramp with a jump through the middle of the second of four pixels.
    u = (np.arange(16) + 0.5) / 64 + 0.5 * (np.arange(16) >= 6)
    uv = np.float32(np.stack(np.meshgrid(u, np.arange(4) / 64), axis=-1))
    picture = np.zeros((1, 4, 1), np.float32)
    assert len(fitting.observe(picture, uv)) == 4
    slopes = {"duv_dx": np.float32([1, 0]), "duv_dy": np.float32([0, 1])}
    slopes = {name: np.broadcast_to(slope / 16, (1, 4, 2)) for name, slope in slopes.items()}
    assert len(fitting.observe(picture, uv[2::4, 2::4], **slopes)) == 2


def test_unseen_texels_are_marked_and_filled_smoothly():
    result = recover(4)
    assert (result.coverage[INSIDE] > 1).all()
    assert not result.coverage[23:31].any()
    assert_close(result.image, dt.fill_holes(result.image, result.coverage > 0))
    assert abs(np.diff(result.image[24:30], axis=1)).max() < 0.1


def test_noise_in_the_pictures_is_not_amplified_in_the_dark(rng):
    noisy = recover(4, lambda picture: picture + 0.03 * rng.normal(size=picture.shape))
    assert noisy.error == pytest.approx(0.03, rel=0.1)
    error = np.asarray(noisy.image) - TRUTH
    assert error[:, :16][INSIDE[:, :16]].std() < 0.02


def test_a_few_wrong_pixels_do_little_harm(rng):
    def sparkle(picture):
        return np.where(rng.random((*picture.shape[:2], 1)) < 0.01, 1, picture)

    robust, plain = (recover(4, sparkle, outlier_scale=scale).image for scale in (0.01, None))
    assert psnr(robust[INSIDE], TRUTH[INSIDE]) > psnr(plain[INSIDE], TRUTH[INSIDE]) + 6


def test_going_on_from_a_round_gives_the_same_bits():
    rounds = []
    whole = recover(4, on_round=rounds.append)
    assert len(rounds) == 6
    assert (recover(4, start=np.asarray(rounds[1].image), rounds=4).image == whole.image).all()


def test_fitted_mips_follow_the_pictures_and_stay_box_elsewhere():
    # Each pixel covers one texel of level 1, in the left half alone, and is lighter than its mean.
    image = np.full((8, 8, 1), 0.4, np.float32)
    uv = (np.float32(np.stack(np.meshgrid(range(2), range(4)), axis=-1)) + 0.5) / 4
    observation = fitting.observe(np.full((4, 2, 1), 0.6, np.float32), uv)
    texture = fitting.recover_mips(100 * [observation], image, dt.Sampler.trilinear())
    assert (texture.levels[0] == image).all()
    assert_close(texture.levels[1][..., 0], np.tile([0.6, 0.6, 0.4, 0.4], (4, 1)), 1e-3)
    assert_close(texture.levels[2], np.full((2, 2, 1), 0.4))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"uv": np.zeros((6, 6, 2))}, "a whole multiple"),
        ({"duv_dx": np.zeros((4, 4, 2))}, "both derivatives or neither"),
        ({"mask": np.ones((4, 4, 1))}, r"mask has shape \(4, 4, 1\)"),
        ({"weights": np.zeros((4, 4))}, "observations hold no pixel"),
    ],
)
def test_wrong_calls(keywords, message):
    arguments = {"image": np.zeros((4, 4, 3)), "uv": np.zeros((4, 4, 2))} | keywords
    with pytest.raises(ValueError, match=message):
        fitting.recover([fitting.observe(**arguments)], (4, 4))
