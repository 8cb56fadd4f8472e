import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms

from fedmask.common.errors import DataError
from fedmask.vision.images import ImageHeader, read_image, read_image_header, resize_image
from tests.helpers.clips import draw_quadrants


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("L", "PNG"), ("RGBA", "PNG"), ("P", "PNG"), ("CMYK", "JPEG"), ("I;16", "PNG")],
)
def test_every_mode_is_converted_to_bgr(tmp_path, mode, image_format):
    if mode == "I;16":
        gray = Image.new("I;16", (8, 6), 102 * 257)
    else:
        gray = Image.new("RGB", (8, 6), (102,) * 3).convert(mode)
    gray.save(tmp_path / "a.jpg", image_format)
    bgr = read_image(tmp_path / "a.jpg")
    assert (bgr.shape, bgr.dtype) == ((6, 8, 3), np.uint8)
    np.testing.assert_allclose(bgr, 102, atol=2)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.6])
def test_truncated_file_is_rejected(tmp_path, suffix, fraction):
    noise = np.random.default_rng(0).integers(1, 256, (96, 96, 3), np.uint8)
    encoded = cv2.imencode(suffix, noise)[1].tobytes()
    path = tmp_path / f"a{suffix}"
    path.write_bytes(encoded[: int(fraction * len(encoded))])
    with pytest.raises(DataError, match=path.name):
        read_image(path)


def test_oversized_image_is_rejected_from_its_header(tmp_path):
    Image.new("1", (12_000, 12_000)).save(tmp_path / "a.png")
    with pytest.raises(DataError, match="megapixels"):
        read_image(tmp_path / "a.png")


def test_downscaling_does_not_alias():
    stripes = np.zeros((600, 600, 3), np.uint8)
    stripes[:, ::2] = 255
    np.testing.assert_allclose(resize_image(stripes, (66, 66)), 128, atol=2)


def store_for_orientation(bgr, orientation):
    """Return the pixels that a viewer shows as `bgr`, according to the TIFF 6.0 specification."""
    stored = {
        1: bgr,
        2: np.fliplr(bgr),
        3: np.rot90(bgr, 2),
        4: np.flipud(bgr),
        5: bgr.swapaxes(0, 1),
        6: np.rot90(bgr),
        7: np.rot90(bgr, 2).swapaxes(0, 1),
        8: np.rot90(bgr, -1),
    }[orientation]
    return Image.fromarray(stored[..., ::-1])


def assert_image_equals(path, expected):
    assert read_image_header(path).size_wh == expected.shape[1::-1]
    assert np.abs(read_image(path).astype(int) - expected).mean() < 6


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif", ".heic"])
def test_size_and_pixels_follow_each_exif_orientation(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        image = store_for_orientation(draw_quadrants(), orientation)
        if suffix == ".heic":
            encode_heic(image, path, exif=exif.tobytes())
        else:
            image.save(path, exif=exif)
        assert_image_equals(path, draw_quadrants())


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".tif"])
def test_size_and_pixels_follow_the_xmp_orientation(tmp_path, suffix):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    path = tmp_path / f"a{suffix}"
    store_for_orientation(draw_quadrants(), 6).save(path, xmp=xmp, tiffinfo={700: xmp})
    assert_image_equals(path, draw_quadrants())
    assert read_image_header(path) == ImageHeader((32, 64), 6)


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage", b"Exif\0\0II*\0\x08\0\0\0\xff\xff"])
def test_damaged_metadata_is_ignored(tmp_path, exif):
    image = store_for_orientation(draw_quadrants(), 1)
    image.save(tmp_path / "a.jpg", exif=exif, icc_profile=b"garbage")
    assert_image_equals(tmp_path / "a.jpg", draw_quadrants())


def encode_heic(image, path, **options):
    pillow_heif.encode(
        image.mode, image.size, image.tobytes(), path, enc_params={"preset": "ultrafast"}, **options
    )


def test_all_tiles_of_a_heic_grid_are_read_whatever_the_suffix(tmp_path, monkeypatch):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 64)
    path = tmp_path / "a.jpg"
    encode_heic(store_for_orientation(draw_quadrants(180, 100), 1), path)
    assert b"grid" in path.read_bytes()
    assert_image_equals(path, draw_quadrants(180, 100))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(DataError, match="damaged"):
        read_image(path)


def test_hdr_heic_is_tone_mapped(tmp_path):
    image = Image.new("RGB", (64, 64), (130,) * 3)  # 100 nits in PQ
    nclx = {"transfer_characteristics": 16, "color_primaries": 9, "matrix_coefficients": 9}
    encode_heic(image, tmp_path / "a.heic", full_range_flag=1, **nclx)
    np.testing.assert_allclose(read_image(tmp_path / "a.heic"), 255, atol=4)


def test_icc_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.new("RGB", (8, 8), (200, 90, 10)).save(tmp_path / "a.png", icc_profile=swapped)
    np.testing.assert_allclose(read_image(tmp_path / "a.png")[0, 0], [200, 90, 10], atol=2)


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (8, 8), (10, 20, 30, 0)).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize(("mode", "value"), [("F", 0.4), ("I", 102 * 257), ("I;16", 102 * 257)])
def test_deep_tiff_is_scaled_to_eight_bits(tmp_path, mode, value):
    Image.new(mode, (8, 8), value).save(tmp_path / "a.tif")
    assert (read_image(tmp_path / "a.tif") == 102).all()


def test_huge_file_is_rejected_without_reading_it(tmp_path):
    with (tmp_path / "a.jpg").open("wb") as file:
        file.write(b"\xff\xd8\xff")
        file.truncate(3 * 10**9)
    with pytest.raises(DataError, match="larger than 1 GiB"):
        read_image(tmp_path / "a.jpg")
