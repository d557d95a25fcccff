"""An answer in the terms of the chat route or of the Responses route, whole or as events."""

import time
import uuid
from abc import ABC, abstractmethod
from itertools import count
from typing import Any

from vllm_deepseek_ocr.apps.server.chat.parsing import Delivery
from vllm_deepseek_ocr.apps.server.protocol import HttpError, as_bytes

Fields = dict[str, Any]


class Answer(ABC):
    """The text so far and its cost. Methods that return bytes give server-sent events."""

    messages_key: str  # The request's field that holds its messages.

    def __init__(self, model: str, delivery: Delivery, unused: list[str]) -> None:
        self._model, self.delivery = model, delivery
        self.unused = unused  # The parts of the request that had no effect, in words.
        self._id, self._created = uuid.uuid4().hex, int(time.time())
        self._pieces: list[str] = []
        self.prompt_tokens = self.output_tokens = 0
        self.is_cut = False  # Whether pages were left out because of the limit on tokens.

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def add(self, markdown: str) -> bytes:
        """Append Markdown, after a blank line if there is any before it."""
        self._pieces.append("\n\n" * bool(self._pieces) + markdown)
        return self._delta(self._pieces[-1])

    @abstractmethod
    def whole(self) -> Fields: ...

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def _delta(self, text: str) -> bytes: ...

    @abstractmethod
    def closing(self) -> bytes: ...

    @abstractmethod
    def failure(self, error: HttpError) -> bytes: ...


class ChatAnswer(Answer):
    messages_key = "messages"

    def whole(self) -> Fields:
        message = {"role": "assistant", "content": self.text}
        choice = {"index": 0, "message": message, "finish_reason": self._reason}
        return self._head("chat.completion") | {"choices": [choice], "usage": self._usage}

    def opening(self) -> bytes:
        return self._choice({"role": "assistant", "content": ""})

    def _delta(self, text: str) -> bytes:
        return self._choice({"content": text})

    def closing(self) -> bytes:
        events = self._choice({}, self._reason)
        if self.delivery.stream_options.include_usage:
            events += self._chunk(choices=[], usage=self._usage)
        return events + b"data: [DONE]\n\n"

    def failure(self, error: HttpError) -> bytes:
        return b"data: %s\n\n" % as_bytes(error.as_json())

    @property
    def _reason(self) -> str:
        return "length" if self.is_cut else "stop"

    @property
    def _usage(self) -> Fields:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.prompt_tokens + self.output_tokens,
        }

    def _head(self, kind: str) -> Fields:
        own = {"id": f"chatcmpl-{self._id}", "object": kind}
        return own | {"created": self._created, "model": self._model, "unused": self.unused}

    def _choice(self, delta: Fields, reason: str | None = None) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": reason}])

    def _chunk(self, **fields: Any) -> bytes:
        return b"data: %s\n\n" % as_bytes(self._head("chat.completion.chunk") | fields)


class ResponsesAnswer(Answer):
    messages_key = "input"

    def __init__(self, model: str, delivery: Delivery, unused: list[str]) -> None:
        super().__init__(model, delivery, unused)
        self._numbers = count()
        self._place = {"item_id": f"msg_{self._id}", "output_index": 0, "content_index": 0}

    def whole(self) -> Fields:
        status = "incomplete" if self.is_cut else "completed"
        usage = {
            "input_tokens": self.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": self.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self.prompt_tokens + self.output_tokens,
        }
        return self._response(status) | {
            "output": [self._message(status, _part(self.text))],
            "incomplete_details": {"reason": "max_output_tokens"} if self.is_cut else None,
            "usage": usage,
        }

    def opening(self) -> bytes:
        response, message = self._response("in_progress"), self._message("in_progress")
        return (
            self._event("response.created", response=response)
            + self._event("response.in_progress", response=response)
            + self._event("response.output_item.added", output_index=0, item=message)
            + self._event("response.content_part.added", **self._place, part=_part(""))
        )

    def _delta(self, text: str) -> bytes:
        return self._event("response.output_text.delta", **self._place, delta=text, logprobs=[])

    def closing(self) -> bytes:
        response, text = self.whole(), self.text
        return (
            self._event("response.output_text.done", **self._place, text=text, logprobs=[])
            + self._event("response.content_part.done", **self._place, part=_part(text))
            + self._event("response.output_item.done", output_index=0, item=response["output"][0])
            + self._event(f"response.{response['status']}", response=response)
        )

    def failure(self, error: HttpError) -> bytes:
        # The API's event has the message at its top, but OpenAI's client raises only on `error`.
        fields = {"code": "server_error", "message": error.message, "param": error.field}
        return self._event("error", **fields, **error.as_json())

    def _response(self, status: str) -> Fields:
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self._model,
            "status": status,
            "output": [],
            "max_output_tokens": self.delivery.max_tokens,
            "unused": self.unused,
            "store": False,
            "tools": [],
            "tool_choice": "none",
            "parallel_tool_calls": False,
        }

    def _message(self, status: str, *parts: Fields) -> Fields:
        own = {"id": self._place["item_id"], "type": "message", "role": "assistant"}
        return own | {"status": status, "content": parts}

    def _event(self, kind: str, **fields: Any) -> bytes:
        data = as_bytes({"type": kind, "sequence_number": next(self._numbers)} | fields)
        return b"event: %s\ndata: %s\n\n" % (kind.encode(), data)


def _part(text: str) -> Fields:
    return {"type": "output_text", "text": text, "annotations": []}
