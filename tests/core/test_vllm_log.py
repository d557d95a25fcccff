import logging

import pytest

from vllm_deepseek_ocr.core import vllm_log


@pytest.mark.parametrize(("backend", "is_shown"), [("none", False), ("gdn", True)])
def test_a_warning_about_mamba_is_shown_only_for_a_model_with_such_layers(backend, is_shown):
    message = "Reset SSM cache type to float32 for accelerated GDN mamba backend '%s'."
    record = logging.makeLogRecord({"levelno": logging.WARNING, "msg": message, "args": (backend,)})
    assert vllm_log.Filter().filter(record) is is_shown
