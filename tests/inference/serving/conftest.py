import re

import openai
import pytest


@pytest.fixture
def refused(server):
    """Checks for a 400 that says `message`, from a server that carries on."""

    def check(message, *parts, **settings):
        with pytest.raises(openai.BadRequestError) as caught:
            server.chat(*parts, **settings)
        assert re.search(message, caught.value.body["message"]), caught.value.body
        assert server.chat("alive?", max_tokens=1).usage.completion_tokens == 1

    return check
