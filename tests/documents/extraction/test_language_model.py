"""What the language model's server is sent, and what is said when it fails."""

import asyncio

import pytest

from testkit.language_models import stand_in_model
from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.documents.extraction import language_model as module
from vllm_deepseek_ocr.documents.extraction.request import ExtractionError


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(module, "_RETRIES", 0)
    with stand_in_model() as model:
        yield model


def settings_for(model, **settings):
    return Settings(extract={"type": "object"}, extract_server=model.url, **settings)


def ask(settings, document="A page."):
    async def ask():
        async with module.language_model(settings.extraction) as model:
            return await model.fields_of_text(settings.extraction.fields, document)

    return asyncio.run(ask())


def test_openais_own_settings_are_not_sent(model, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "hush")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "hush")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: hush\nAuthorization: Bearer hush")
    ask(settings_for(model, extract_api_key="ours"))
    assert ("hush" in model.headers, model.keys) == (False, {"Bearer ours"})


def test_a_key_that_the_server_quotes_is_hidden(model):
    model.answer = 403
    with pytest.raises(ExtractionError, match=r"It \*\*\*\."):
        ask(settings_for(model, extract_api_key="broke"))


def test_a_short_text_of_many_tokens_is_not_cut_in_silence(model):
    model.context = 1000
    with pytest.raises(ExtractionError, match="longer than"):
        ask(settings_for(model), "损" * 3000)


def test_a_dead_server_is_left_alone_for_a_while(model):
    model.answer, settings = 503, settings_for(model)
    for cause in ["503"] * 3 + ["was not asked"]:
        with pytest.raises(ExtractionError, match=cause):
            ask(settings)
    model.answer, settings.extraction.outage.until = {}, 0
    assert (ask(settings), len(model.seen), settings.extraction.outage.silences) == ("{}", 4, 0)
