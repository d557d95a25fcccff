"""An option is one field: it gets its flags, and its place in the keys of stored pages."""

import argparse
from dataclasses import dataclass, fields

import pytest

from vllm_deepseek_ocr.apps.batch.settings import Settings
from vllm_deepseek_ocr.apps.cli.arguments import add_options
from vllm_deepseek_ocr.apps.server.settings import ServerSettings
from vllm_deepseek_ocr.core.options import option
from vllm_deepseek_ocr.core.schema import digest
from vllm_deepseek_ocr.reading.families.deepseek import FAMILY
from vllm_deepseek_ocr.reading.pipeline.options import PipelineConfig, ReadingOptions


@dataclass(frozen=True, kw_only=True)
class Later(ReadingOptions):
    deskew: bool = option(False, "straighten each page", key="resume")
    strictness: int = option(1, "how strictly to check", key="checking", type=int)
    beep: bool = option(False, "beep after each page")


@dataclass(frozen=True, kw_only=True)
class LaterConvert(Later, Settings):
    pass


@dataclass(frozen=True, kw_only=True)
class LaterServe(Later, ServerSettings):
    pass


def parsed(kind, words):
    add_options(parser := argparse.ArgumentParser(exit_on_error=False), kind)
    arguments, unknown = parser.parse_known_args(words.split(), argparse.Namespace(vllm_flags=[]))
    return kind.taken_from(arguments), unknown


def keys(options):
    config = PipelineConfig(None, None, options, FAMILY, FAMILY.task())
    return {"resume": options.resume_key("model"), "checking": config.checking_key}


def changed_keys(options):
    return [name for name, key in keys(ReadingOptions()).items() if keys(options)[name] != key]


@pytest.mark.parametrize("kind", [LaterConvert, LaterServe])
@pytest.mark.parametrize(
    ("words", "changed"),
    [
        ("", []),
        ("--beep --strictness=1", []),
        ("--deskew", ["resume"]),
        ("--strictness=2", ["checking"]),
    ],
)
def test_a_new_field_has_its_flag_and_changes_a_key_only_if_marked_and_set(kind, words, changed):
    options, unknown = parsed(kind, words)
    assert (unknown, options.beep, changed_keys(options)) == ([], "beep" in words, changed)


@pytest.mark.parametrize("field", fields(ReadingOptions), ids=lambda field: field.name)
def test_each_option_changes_just_the_key_that_it_names(field):
    others = {"reader": "chat", "task": "text", "second_reader": "none"}
    value = not field.default if isinstance(field.default, bool) else 3
    value = others.get(field.name, "a" if field.type == str | None else value)
    key = field.metadata["key"]
    assert changed_keys(ReadingOptions(**{field.name: value})) == [key] * bool(key)


def test_the_checking_key_is_the_released_one():
    assert keys(ReadingOptions())["checking"] == digest(True, "auto", None)
    assert keys(ReadingOptions(check=False))["checking"] == "none"


def test_the_service_has_no_flag_for_what_only_convert_takes():
    options, unknown = parsed(ServerSettings, "--task=text --no-repair")
    assert (options.task, options.repair, unknown) == (None, False, ["--task=text"])
