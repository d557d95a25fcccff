"""The key, and that no client or document can take the service for itself."""

import asyncio
import re

import httpx
import pytest

from tests.support.virtual_time import now, run_in_virtual_time
from vllm_deepseek_ocr.apps.server.admission import Admission
from vllm_deepseek_ocr.apps.server.protocol import HttpError
from vllm_deepseek_ocr.apps.server.settings import ServerSettings

OPEN = {"/health", "/ping", "/metrics", "/docs", "/openapi.json"}


def test_every_route_but_a_few_needs_the_key(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    assert {"/invocations", "/tokenize", "/v1/ocr"} <= paths.keys()
    routes = [(method, path) for path in paths for method in paths[path]]
    with httpx.Client(base_url=service.server.url, headers={"authorization": "Bearer no"}) as http:
        for method, path in [*routes, *(("get", path) for path in (*OPEN, "/redoc", "/new"))]:
            answer = http.request(method, re.sub("{.*?}", "a", path), follow_redirects=True)
            assert answer.status_code == (200 if path in OPEN else 401), path
        asks = {"origin": "http://127.0.0.1", "access-control-request-method": "POST"}
        assert "access-control-allow-methods" in http.options("/tokenize", headers=asks).headers
    assert service.http.post("/tokenize", json={"prompt": "Rain"}).status_code == 200


def test_litellms_id_is_taken(service, pdf):
    assert service.pages(pdf, pages=[2], id="call-1")[0]["status"] == "blank"


def test_a_chat_has_one_start_token_whatever_it_asks_for(service):
    def tokens(**fields):
        return service.http.post("/tokenize", json=fields).json()["tokens"]

    messages = [{"role": "user", "content": "Rain"}]
    assert tokens(messages=messages, add_special_tokens=True) == tokens(messages=messages)
    assert tokens(prompt="<｜begin▁of▁sentence｜>Rain") == tokens(prompt="Rain")


async def upload(admission, client, rate, seconds):
    """How it ended, and when."""
    try:
        with admission.ticket(client) as ticket:
            async with ticket.uploading():
                for _ in range(seconds):
                    await asyncio.sleep(1)
                    ticket.count(rate)
    except HttpError as error:
        return error.status, now()
    return 200, now()


def test_an_upload_may_be_long_but_not_trickle():
    admission = Admission(ServerSettings())
    assert run_in_virtual_time(upload(admission, "a", 20_000, 900)) == (200, 900)
    status, time = run_in_virtual_time(upload(admission, "a", 1, 900))
    assert (status, time) == (408, pytest.approx(120, abs=1))


@pytest.mark.parametrize(
    ("rate", "newcomer", "after", "is_let_in"),
    [(1, "a", 8, True), (1, "a", 2, False), (10**6, "a", 8, False), (10**6, "b", 2, True)],
)
def test_a_slow_or_greedy_upload_makes_way(rate, newcomer, after, is_let_in):
    async def compete():
        admission = Admission(ServerSettings(max_documents=3))
        first = asyncio.gather(*(upload(admission, "a", rate, 20) for _ in range(3)))
        await asyncio.sleep(after + 0.5)
        status, _ = await upload(admission, newcomer, 10**6, 1)
        return status, sorted(status for status, _ in await first)

    expected = (200, [200, 200, 429]) if is_let_in else (429, [200] * 3)
    assert run_in_virtual_time(compete()) == expected
