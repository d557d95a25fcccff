"""`/v1/models`: vLLM's list, with the fields that Mistral's client also needs."""

from typing import Any

from fastapi import APIRouter, Request

from vllm_deepseek_ocr.apps.server.service import Service

router = APIRouter()


@router.get("/v1/models")
async def list_models(http: Request) -> dict[str, Any]:
    state = http.app.state
    listing: dict[str, Any] = (
        await state.openai_serving_models.show_available_models()
    ).model_dump()
    for card in listing["data"]:
        reads = isinstance(state.ocr, Service) and not card["parent"]  # An adapter has a parent.
        card |= {"type": "base", "capabilities": {"completion_chat": True, "ocr": reads}}
        if card["max_model_len"]:
            card["max_context_length"] = card["max_model_len"]
    return listing
