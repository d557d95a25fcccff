import base64
import io
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from PIL import Image

from testkit.data import blotches, saved
from testkit.engines import TASK, assert_same_answers, generate, request, tokens
from testkit.pictures import bad_files, clean, ink, lossless_files, lossy_files
from testkit.servers import user
from tests.support.real_data import real_data

FILES = lossless_files() | lossy_files()


def by_url(url):
    return {"type": "image_url", "image_url": {"url": url}}


def bare(image):
    """A request whose image is not in a list."""
    return request(image) | {"multi_modal_data": {"image": image}}


@pytest.mark.parametrize("name", FILES)
def test_awkward_files_read_as_their_page(server, llm1, name):
    file, page = FILES[name]
    expected = generate(llm1, request(page))
    assert server.chat(file, TASK).choices[0].token_ids == tokens(expected[0])
    assert_same_answers(generate(llm1, bare(Image.open(io.BytesIO(file)))), expected)


@pytest.mark.parametrize("name", bad_files())
def test_bad_files_are_refused(refused, llm1, name):
    file, message = bad_files()[name]
    refused(message, file)
    with pytest.raises(ValueError, match=message):
        generate(llm1, request(file))
    with pytest.raises(ValueError, match=message):
        llm1.chat([user(file)])


@pytest.mark.full
def test_real_awkward_files(server, refused):
    made = real_data("files/made")
    refused("several pages", (made / "multipage.tif").read_bytes())
    refused("cut short", (made / "truncated.jpg").read_bytes())
    assert server.chat((made / "12000x12000.png").read_bytes()).usage.completion_tokens == 16


def test_arrays_and_integer_tensors(llm1):
    grey, rgba = np.array(clean()), np.array(ink("black"))
    rgb = np.dstack([grey] * 3)
    arrays = [grey, rgb, rgb.transpose(2, 0, 1), rgba, rgb[None], rgb[..., ::-1].copy()]
    forms = [
        *arrays,
        *map(torch.tensor, arrays),
        rgb[..., ::-1],
        grey / 255,
        rgb.astype(np.float32),
    ]
    outputs = generate(llm1, [wrap(form) for form in forms for wrap in (bare, request)])
    assert_same_answers(outputs, generate(llm1, request(clean())) * len(outputs))


def test_the_same_pixels_at_another_dpi_are_another_page(llm1):
    square, fax = (Image.open(io.BytesIO(saved(clean(), dpi=(200, n)))) for n in (200, 100))
    assert tokens(generate(llm1, request(square))[0]) != tokens(generate(llm1, request(fax))[0])


def test_a_uuid_used_twice_gives_each_image_its_own_answer(server, refused):
    pages = [blotches(200, 100, 31), blotches(900, 100, 32)]
    for page in pages:
        [part] = user(page)["content"]
        expected = server.chat(page).choices[0].token_ids
        assert server.chat(part | {"uuid": "same"}).choices[0].token_ids == expected
        left_out = {"type": "image_url", "image_url": None, "uuid": "same"}
        assert server.chat(left_out).choices[0].token_ids == expected
    refused("Send the image again", left_out, extra={"mm_processor_kwargs": {"mode": "tiny"}})


def test_a_chosen_background_is_used(server):
    extra = {"media_io_kwargs": {"image": {"rgba_background_color": [0, 0, 255]}}}
    on_blue = Image.alpha_composite(Image.new("RGBA", clean().size, "blue"), ink("white"))
    answer = server.chat(ink("white"), extra=extra)
    assert answer.choices[0].token_ids == server.chat(on_blue).choices[0].token_ids


def test_base64_in_lines(server):
    url = "data:image/png;base64," + base64.encodebytes(saved(clean())).decode()
    assert server.chat(by_url(url)).choices == server.chat(clean()).choices


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("data:image/png;base64,@@@", "not valid base64"),
        ("data:image/png,abc", "Only base64"),
        ("page.png", "HTTP, data or file URL"),
        ("file:///page.png", "--allowed-local-media-path"),
    ],
)
def test_bad_urls(refused, url, message):
    refused(message, by_url(url))


@pytest.fixture
def site(tmp_path):
    (tmp_path / "photo").write_bytes(FILES["HEIF"][0])
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever).start()
        yield httpd.server_port
        httpd.shutdown()


def test_downloads_obey_the_operators_domains(server, refused, site):
    answer = server.chat(by_url(f"http://127.0.0.1:{site}/photo"))
    assert answer.choices == server.chat(FILES["HEIF"][0]).choices
    refused("HTTP 404", by_url(f"http://127.0.0.1:{site}/missing"))
    refused("allowed domains", by_url(f"http://localhost:{site}/photo"))
