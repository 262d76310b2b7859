"""Pictures and long output, as a model gets them."""

import io
import random

import pytest
from PIL import Image

from oxios._shared.pictures import MAX_BYTES
from oxios._toolbox import Toolbox


@pytest.fixture
def box(kernel):
    return Toolbox(kernel)


def opened(result):
    (image,) = result.images
    assert len(image.data) <= MAX_BYTES
    picture = Image.open(io.BytesIO(image.data))
    assert image.mime_type == picture.get_format_mimetype()
    return picture


def test_a_picture_that_fits_comes_as_it_is_whatever_its_name(box, workspace):
    for kind in ("png", "jpeg", "gif", "webp"):
        Image.new("RGB", (30, 20), "red").save(workspace / "a.txt", kind)
        result = box.call("files_read", {"path": "a.txt"})
        assert result.text == f"[image/{kind}, 30x20, attached]"
        assert result.images[0].data == (workspace / "a.txt").read_bytes()


def test_any_other_is_made_to_fit(box, workspace):
    def read(picture, name, **options):
        picture.save(workspace / name, **options)
        return box.call("files_read", {"path": name})

    tall = read(Image.new("RGBA", (100, 9000)), "tall.png")
    assert opened(tall).size == (22, 2000) and "100x9000, scaled to 22x2000" in tall.text
    noise = Image.frombytes("RGB", (1200, 1200), random.Random(0).randbytes(3 * 1200**2))
    assert opened(read(noise, "noise.png", compress_level=0)).size == noise.size
    frames = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
    film = read(frames[0], "film.gif", save_all=True, append_images=frames[1:])
    assert not opened(film).is_animated and "first frame" in film.text
    (exif := Image.Exif())[0x0112] = 6
    assert opened(read(Image.new("RGB", (8, 4)), "turned.jpg", exif=exif)).size == (4, 8)
    grey = read(Image.new("I;16", (2100, 2), 0x8000), "grey.png")
    assert opened(grey).getpixel((0, 0)) == (128, 128, 128)


def test_what_a_provider_would_refuse_is_not_attached(box, workspace):
    Image.effect_noise((64, 64), 50).save(whole := io.BytesIO(), "png")
    causes = {
        whole.getvalue()[:2000]: "the picture is damaged",
        b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\xff\xff\xff\xff\0\2\0;": "100000000 pixels",
        b"\x7fELF\0\0\0": "binary: true",
    }
    for data, cause in causes.items():
        (workspace / "a.png").write_bytes(data)
        result = box.call("files_read", {"path": "a.png"})
        assert cause in result.text and not result.images


def test_a_figure_of_the_interpreter_is_made_to_fit_too(box, workspace):
    Image.new("RGB", (4000, 10)).save(workspace / "wide.png")
    code = "from IPython.display import Image; Image('wide.png')"
    assert opened(box.call("code_run", {"code": code})).size == (2000, 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_first_page_of_a_long_file_has_its_size_and_its_end(box, workspace, encoding):
    (workspace / "log").write_text("".join(f"é {n}\n" for n in range(1, 70_001)), encoding)
    facts, rest = box.call("files_read", {"path": "log"}).text.split("the end, which", 1)
    assert f"size: {(workspace / 'log').stat().st_size}" in facts and "total_lines: 70000" in facts
    assert "é 70000\ntext:\né 1\n" in rest and "cut" not in rest and "\ufffd" not in rest
    for page in ({"offset": 9}, {"limit": 9}):
        assert "70000" not in box.call("files_read", {"path": "log", **page}).text


def test_so_has_a_page_of_a_process(box):
    started = {"id": box.call("processes_start", {"shell": "seq 99999"}).text.removeprefix("id: ")}
    box.call("processes_wait", started)
    text = box.call("processes_read", started).text
    assert "total_bytes: 588888\n" in text and "\n99999\nstdout:\n1\n2\n" in text


def test_a_picture_with_unreadable_exif_is_still_shown(kernel, workspace):
    Image.new("RGB", (2100, 4)).save(workspace / "a.png", exif=b"Exif\0\0junk")
    assert kernel.files.picture(path="a.png").change == "scaled to 2000x4"
