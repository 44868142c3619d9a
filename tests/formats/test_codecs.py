"""Block formats that can be read but not written, against derivations and other decoders."""

import struct

import astc_encoder as astc
import ispc_texcomp as ispc
import numpy as np
import pytest
import texture2ddecoder

from tests.formats.files import dds, ktx2, split
from tests.support import assert_close


def in_ktx2(data, vulkan, width=4, height=4):
    return ktx2(data, vulkan, width, height, block=(4, 4))


def test_bc1_has_one_bit_of_alpha_unless_its_format_says_not(load):
    block = struct.pack("<2H4B", 0x001F, 0xF800, *[0b11_10_01_00] * 4)
    row = np.array([[0, 0, 1, 1], [1, 0, 0, 1], [0.5, 0, 0.5, 1], [0, 0, 0, 0]])
    for content, channels in [
        (dds(block, fourcc=b"DXT1"), 4),
        (in_ktx2(block, 133), 4),
        (in_ktx2(block, 131), 3),
    ]:
        assert_close(split(load(content))[0][0], row[:, :channels], 0.5 / 254)


@pytest.mark.parametrize(
    ("dxgi", "ends", "palette"),
    [
        (80, [70, 0], np.array([70, 0, 60, 50, 40, 30, 20, 10]) / 255),
        (80, [1, 2], np.array([1, 2, 1.2, 1.4, 1.6, 1.8, 0, 255]) / 255),
        (81, [10, -60], np.array([10, -60, 0, -10, -20, -30, -40, -50]) / 127),
        (81, [-128, -27], np.array([-127, -27, -107, -87, -67, -47, -127, 127]) / 127),
    ],
)
def test_bc4_and_bc5_palettes(dxgi, ends, palette, load):
    block = struct.pack("2b", *ends) + 2 * (0o76543210).to_bytes(3, "little")
    assert_close(load(dds(block, dxgi=dxgi)).texels, np.tile(palette, 2)[:, None])
    both = np.stack([np.zeros(16), np.tile(palette, 2)], axis=-1)
    assert_close(load(dds(bytes(8) + block, dxgi=dxgi + 3)).texels, both)


def test_bc6h_keeps_its_whole_range(load, rng):
    image = np.float16(2 ** rng.uniform(-8, 15.9, (2, 2100, 4))).repeat(4, 0).repeat(4, 1)
    surface = ispc.RGBASurface(image.tobytes(), 8400, 8, 8400 * 8)
    blocks = ispc.compress_blocks_bc6h(surface, ispc.BC6HEncSettings.from_profile("basic"))
    for content in [dds(blocks, 8399, 7, dxgi=95), in_ktx2(blocks, 143, 8399, 7)]:
        np.testing.assert_allclose(split(load(content))[0], image[:7, :-1, :3], rtol=0.02)


def test_signed_bc6h(load):
    # The mode with two plain 10-bit endpoints. The first is -511, 511 and 0, and is used alone.
    block = (0b00011 | 513 << 5 | 511 << 15).to_bytes(16, "little")
    assert_close(load(dds(block, dxgi=96)).texels, np.full((16, 3), [-65504, 65504, 0]), 0)


def test_eac_agrees_with_an_eight_bit_decoder(load, rng):
    blocks = rng.integers(0, 256, (512, 8), np.uint8)
    blocks[:, 1] |= 16 * (blocks[:, 1] < 16).astype(np.uint8)  # It mishandles a multiplier of 0.
    theirs = np.frombuffer(texture2ddecoder.decode_eacrg(blocks.tobytes(), 64, 64), np.uint8)
    ours = load(in_ktx2(blocks.tobytes(), 155, 64, 64)).texels
    assert_close(ours, theirs.reshape(-1, 4)[:, [2, 1]] / 255, 1 / 255)


@pytest.mark.parametrize(
    ("vulkan", "base", "multiplier", "expected"),
    [(153, 100, 0, 801 / 2047), (154, -100, 2, -848 / 1023), (154, -128, 1, -1)],
)
def test_eac_keeps_eleven_bits_and_its_sign(vulkan, base, multiplier, expected, load):
    block = struct.pack("bB6x", base, 16 * multiplier)  # Every texel takes the step -3.
    assert_close(load(in_ktx2(block, vulkan)).texels, np.full((16, 1), expected))


def test_etc2_holes_are_transparent_black(load):
    block = bytes([0x80, 0x80, 0x80, 0, 0, 1, 0, 0])  # Grey, with index 2 in the first texel.
    expected = np.array([[0, 0, 0, 0]] + 15 * [[132, 132, 132, 255]]) / 255
    assert_close(load(in_ktx2(block, 149)).texels, expected)


def test_hdr_astc(load):
    image = np.full((4, 4, 4), [900, 4, 0.25, 1], np.float32)
    image[2:, :, :3] *= 1.1
    context = astc.ASTCContext(astc.ASTCConfig(astc.ASTCProfile.HDR_RGB_LDR_A, 4, 4))
    block = context.compress(astc.ASTCImage(2, 4, 4, 1, image.tobytes()), astc.ASTCSwizzle())
    np.testing.assert_allclose(split(load(in_ktx2(block, 1000066000)))[0], image, rtol=0.1)
    with pytest.raises(ValueError, match="HDR in an LDR format"):
        load(in_ktx2(block, 157))


def test_astc_errors_are_not_taken_for_colours(load):
    magenta = b"\xfc\xfd" + b"\xff" * 6 + struct.pack("<4H", 65535, 0, 65535, 65535)
    assert_close(load(in_ktx2(magenta, 157)).texels, np.full((16, 4), [1, 0, 1, 1]))
    for vulkan in (157, 1000066000):
        with pytest.raises(ValueError, match="invalid"):
            load(in_ktx2(bytes(16), vulkan))
