import base64
import io

import numpy as np
import pytest
import torch
from vllm import SamplingParams

from testkit.data import A4, blotches
from testkit.engines import (
    TASK,
    assert_same_answers,
    forget,
    generate,
    generate_with_embeddings,
    request,
    tokens,
)
from testkit.servers import user

PAGES = [blotches(*A4, 41), blotches(300, 200, 42)]


@pytest.fixture(scope="module")
def encoded(llm1):
    return [generate_with_embeddings(llm1, request(page))[1][0] for page in PAGES]


def part(content, **fields):
    if not isinstance(content, bytes):
        file = io.BytesIO()
        np.save(file, content) if isinstance(content, np.ndarray) else torch.save(content, file)
        content = file.getvalue()
    return {"type": "image_embeds", "image_embeds": base64.b64encode(content).decode(), **fields}


def test_embeddings_in_a_batch_with_pixels(llm1, encoded):
    large, small = encoded
    expected = generate(llm1, [request(PAGES[0]), request(PAGES[1]), request(*PAGES)])
    forget(llm1)
    prompts = [request(large), request(PAGES[1]), request(large, small), request(small.double())]
    forms = [small, small[None], {"image_embeds": small}, small.clone().requires_grad_()]
    prompts += [request(small) | {"multi_modal_data": {"image": form}} for form in forms]
    assert_same_answers(generate(llm1, prompts), expected + [expected[1]] * 5)


def test_a_tensor_in_an_offline_chat(llm1, encoded):
    message = user({"type": "image_embeds", "image_embeds": encoded[1]}, TASK)
    [output] = llm1.chat([message], SamplingParams(temperature=0))
    assert tokens(output) == tokens(generate(llm1, request(PAGES[1]))[0])


def test_embeddings_over_http(server, llm1, encoded):
    large, small = encoded
    for parts, pages in (
        ([part(large)], PAGES[:1]),
        ([part(small.numpy())], PAGES[1:]),
        ([part(large), part(small)], PAGES),
        ([part(small), part(small)], PAGES[1:] * 2),
        ([part(small, uuid="twice")], PAGES[1:]),
        ([part(large, uuid="twice")], PAGES[:1]),
    ):
        [expected] = generate(llm1, request(*pages))
        assert server.chat(*parts, TASK).choices[0].token_ids == tokens(expected)


BAD = {
    "width": (torch.zeros(273, 65), r"shape \[tokens, 64\], not \[273, 65\]"),
    "rank 1": (torch.zeros(64), r"shape \[tokens, 64\]|has 1 tokens"),
    "rank 4": (torch.zeros(2, 1, 273, 64), r"shape \[tokens, 64\]"),
    "length": (torch.zeros(272, 64), "No image has 272 tokens"),
    "no rows": (torch.zeros(0, 64), "No image has 0 tokens"),
    "NaN": (torch.full((273, 64), torch.nan), "not finite"),
    "infinity": (torch.full((273, 64), -torch.inf), "not finite"),
    "huge": (torch.full((273, 64), 1e30), "beyond float16"),
    "no values": (torch.zeros(273, 64, device="meta"), "meta tensor"),
    "picture": (torch.zeros(3, 100, 200), "float picture as a NumPy array"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_embeddings(refused, llm1, name):
    tensor, message = BAD[name]
    refused(message, part(tensor))
    with pytest.raises(ValueError, match=message):
        generate(llm1, request(tensor))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([part(b"junk")], "image_embeds"),
        ([part(b"\x93NUMPYjunk")], "could not be loaded"),
        ([part(torch.zeros(273, 64, dtype=torch.int32))], "floating-point"),
        ([part(torch.zeros(273, 64)), part(torch.zeros(9))], "could not be loaded|shape"),
        ([part(torch.zeros(273, 64)), PAGES[1]], "Mixing"),
        ([{"type": "image_embeds", "image_embeds": {"pixels": "AAAA"}}], "image_embeds"),
    ],
)
def test_bad_embedding_parts(refused, parts, message):
    refused(message, *parts)


def test_embeddings_are_the_operators_choice(llm2):
    with pytest.raises(ValueError, match=r"--enable-mm-embeds.*float picture as a NumPy array"):
        generate(llm2, request(torch.zeros(257, 64)))


def test_pictures_and_embeddings_do_not_mix_in_one_prompt(llm1, encoded):
    with pytest.raises(ValueError, match="not both"):
        generate(llm1, request(PAGES[0], encoded[0]))
