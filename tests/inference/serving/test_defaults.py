import json
import time
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from vllm.config import ModelConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.exceptions import VLLMValidationError

from testkit.checkpoints import EOS, TAGS, make_config, write_checkpoint
from testkit.data import A4, blotches, saved
from testkit.engines import TASK, generate, request, tokens
from testkit.pictures import clean
from vllm_deepseek_ocr import prepare
from vllm_deepseek_ocr.core.names import GUARD
from vllm_deepseek_ocr.plugin import register


@pytest.fixture
def vocab(llm1):
    return llm1.get_tokenizer().get_vocab()


def said(answer):
    return answer.choices[0].token_ids


def test_a_bare_request_is_greedy_unless_it_says_otherwise(server, llm1):
    [greedy] = generate(llm1, request(clean()))
    assert said(server.chat(clean(), TASK)) == tokens(greedy)
    assert said(server.chat(clean(), TASK, temperature=2, seed=0)) != tokens(greedy)


@pytest.mark.parametrize("tag", TAGS[1:10])
def test_tags_are_kept_unless_the_request_says_otherwise(server, vocab, tag):
    settings = {"logit_bias": {vocab[tag]: 100}, "max_tokens": 2}
    assert server.chat("a", **settings).choices[0].message.content == tag * 2
    stripped = server.chat("a", extra={"skip_special_tokens": True}, **settings)
    assert not stripped.choices[0].message.content


def test_the_guard_is_on_unless_the_request_says_otherwise(server):
    settings = {"logit_bias": {50: 100}, "max_tokens": 31}
    assert said(server.chat("a", **settings)).count(50) == 30
    off = {"vllm_xargs": {"ngram_size": 0}}
    assert said(server.chat("a", extra=off, **settings)).count(50) == 31
    published = {"ngram_size": 20, "window_size": 90, "whitelist_token_ids": [128821, 128822]}
    answer = said(server.chat("a", extra={"vllm_xargs": published}, **settings))
    assert [token == 50 for token in answer[:21]] == [True] * 20 + [False]


def test_streamed_text_equals_unstreamed_and_has_no_end_token(server, vocab):
    text = "表格 🙂 naïve 👩‍🔬"
    settings = {"max_tokens": 60, "extra": {"structured_outputs": {"choice": [text]}}}
    whole = server.chat(clean(), **settings)
    assert said(whole)[-1] == vocab[EOS]
    assert whole.choices[0].message.content == text
    pieces = [
        c.choices[0].delta.content or "" for c in server.chat(clean(), stream=True, **settings)
    ]
    assert "".join(pieces) == text


def test_offline_helper_equals_a_bare_request(server, llm1, vocab):
    settings = {"logit_bias": {vocab["<tr>"]: 100}, "max_tokens": 40}
    [output] = llm1.generate(*prepare(clean(), **settings))
    answer = server.chat(clean(), **settings)
    assert output.prompt_token_ids == answer.prompt_token_ids
    assert output.outputs[0].text == answer.choices[0].message.content
    assert output.outputs[0].text.startswith("<tr>" * 30)


def test_offline_helper_takes_tasks_options_and_several_images(llm1):
    prompts, params = prepare([clean(), clean()], find="Total", options={"mode": "tiny"})
    assert [p["prompt"] for p in prompts] == [
        "<image>\nLocate <|ref|>Total<|/ref|> in the image."
    ] * 2
    assert params.max_tokens is None
    [output] = llm1.generate(*prepare(clean(), "text", options={"mode": "tiny"}, max_tokens=16))
    assert tokens(output) == tokens(generate(llm1, request(clean(), mode="tiny"))[0])


def test_offline_helper_keeps_the_order_of_files_and_of_a_reused_picture():
    widths, picture = range(900, 0, -100), Image.new("L", (8, 8))

    def repainted():
        for grey in (50, 100, 150):
            picture.paste(grey, (0, 0, 8, 8))
            yield picture

    def pages(images):
        return [prompt["multi_modal_data"]["image"][0] for prompt in prepare(images)[0]]

    files = [saved(Image.new("L", (width, width))) for width in widths]
    assert [len(page) for page in pages(files)] == list(widths)
    assert [page.max() for page in pages(repainted())] == [50, 100, 150]
    with pytest.raises(ValueError, match=r"Cannot read missing\.png"):
        prepare([*files, "missing.png"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "html"}, "No task 'html'. Use one of markdown, "),
        ({"mode": "base"}, "Processor options go in options="),
        ({"task": "text", "find": "a"}, "only one of"),
        ({"find": "<|/ref|>"}, "without the model's own tags"),
        ({"prompt": "<image><image>"}, "2 <image> placeholder"),
        ({"extra_args": {"ngram_size": -1}}, "ngram_size must be"),
    ],
)
def test_offline_helper_refuses(settings, message):
    with pytest.raises(ValueError, match=message):
        prepare(clean(), **settings)


def test_offline_without_sampling_params(llm1):
    params = llm1.get_default_sampling_params()
    assert (params.temperature, params.skip_special_tokens, params.max_tokens) == (0, False, 8192)


def test_the_operators_settings_win(tmp_path):
    register()
    folder = write_checkpoint(tmp_path / "model", make_config(1), weights={})
    (tmp_path / "generation_config.json").write_text('{"temperature": 0.3, "do_sample": true}')

    def temperature(**settings):
        defaults = ModelConfig(folder, **settings).get_diff_sampling_param()
        assert defaults["skip_special_tokens"] is False
        return defaults.get("temperature")

    assert temperature() == 0
    assert temperature(override_generation_config={"temperature": 0.5}) == 0.5
    assert temperature(generation_config=str(tmp_path)) == 0.3
    assert temperature(generation_config="vllm") is None
    config = ModelConfig(folder, logits_processors=["their:Own"], tokenizer_mode="hf")
    assert (config.logits_processors, config.tokenizer_mode) == (["their:Own", GUARD], "hf")


@pytest.mark.full
def test_other_models_get_no_defaults_and_no_guard(tmp_path):
    register()
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = ModelConfig(str(tmp_path), skip_tokenizer_init=True)
    assert (model.get_diff_sampling_param(), model.logits_processors) == ({}, None)
    assert model.tokenizer_mode == "auto"


@pytest.mark.parametrize("devices", [4, 5, 8])
def test_wide_tensor_parallel_points_to_replicas(tmp_path, devices):
    folder = write_checkpoint(tmp_path, make_config(1, full_decoder=True), weights={})
    with pytest.raises(ValueError, match=r"--tensor-parallel-size 1 or 2.*replicas"):
        EngineArgs(folder, tensor_parallel_size=devices).create_engine_config()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"mm_processor_kwargs": {"base_size": 0}}, "not a mode.*Set mode to"),
        ({"mm_processor_kwargs": {"colour": "red"}}, "Unknown processor option 'colour'"),
        ({"mm_processor_kwargs": {"crop_mode": "false"}}, "must be a boolean"),
        ({"vllm_xargs": {"ngram_size": "many"}}, "ngram_size must be an integer"),
        ({"vllm_xargs": {"whitelist_token_ids": [-1]}}, "whitelist_token_ids"),
        ({"truncate_prompt_tokens": 50}, "would split or drop"),
    ],
)
def test_bad_options_are_refused_and_leave_the_image_usable(server, refused, llm1, extra, message):
    page = blotches(200, 100, zlib.crc32(message.encode()))
    refused(message, page, TASK, extra=extra)
    assert said(server.chat(page, TASK)) == tokens(generate(llm1, request(page))[0])


def test_a_refused_offline_batch_leaves_its_images_usable(llm1):
    good = request(blotches(200, 100, 23))
    with pytest.raises(VLLMValidationError, match="ngram_size must be"):
        generate(llm1, good, extra_args={"ngram_size": -1})
    with pytest.raises(ValueError, match="empty"):
        generate(llm1, [good, request(b"")])
    assert [len(tokens(output)) for output in generate(llm1, good)] == [16]


def test_too_many_pages_for_the_context_are_refused(refused):
    refused("longer than the maximum model length|maximum context length", *[clean()] * 31)


def test_the_rest_of_vllms_sampling_is_answered(server, vocab):
    """Each setting must show in its answer."""

    def ask(max_tokens=3, **extra):
        return server.chat(page, max_tokens=max_tokens, extra=extra)

    page, a, end = clean(), vocab["a"], vocab[EOS]
    greedy = said(ask())
    assert said(ask(logit_bias={a: 100})) == [a] * 3 != greedy
    assert a not in said(ask(logit_bias={a: 100}, bad_words=["a", "b c"]))
    assert said(ask(logit_bias={a: 100}, stop=["aa"])) == [a] * 2
    assert said(ask(8, logit_bias={end: 100}, min_tokens=3)).index(end) == 3
    assert said(ask(temperature=1e-7, top_k=10**6)) == greedy
    narrow = ask(n=3, temperature=2, top_k=2, top_p=0.01, min_p=1)
    assert [choice.token_ids for choice in narrow.choices] == [greedy] * 3
    assert said(ask(echo=True, stop=["never"])) == greedy
    longest = {"ngram_size": 256, "window_size": 8192}
    assert said(ask(40, logit_bias={a: 100}, vllm_xargs=longest)) == [a] * 40

    scored = ask(prompt_logprobs=2, logprobs=True, top_logprobs=5)
    assert len(scored.prompt_logprobs) == len(scored.prompt_token_ids)
    assert [len(step.top_logprobs) for step in scored.choices[0].logprobs.content] == [5] * 3
    named = ask(logprob_token_ids=[4, 9], logprobs=True, return_tokens_as_token_ids=True)
    first = named.choices[0].logprobs.content[0]
    assert {"token_id:4", "token_id:9"} <= {top.token for top in first.top_logprobs}
    as_json = ask(response_format={"type": "json_object"})
    assert as_json.choices[0].message.content.lstrip().startswith("{")
    assert len({tuple(c.token_ids) for c in ask(use_beam_search=True, n=2).choices}) == 2


@pytest.mark.full
def test_modes_at_once_equal_modes_alone(server, llm1):
    page, modes = blotches(*A4, 21), ["tiny", "small", "base", "large", "gundam"]
    with ThreadPoolExecutor(len(modes)) as pool:
        extras = [{"mm_processor_kwargs": {"mode": mode}} for mode in modes]
        answers = list(pool.map(lambda extra: server.chat(page, TASK, extra=extra), extras))
    alone = [tokens(generate(llm1, request(page, mode=mode))[0]) for mode in modes]
    assert [said(answer) for answer in answers] == alone


@pytest.mark.full
def test_aborted_requests_end_and_disturb_nothing(server, llm1):
    def running():
        metrics = urllib.request.urlopen(f"{server.url}/metrics").read().decode().splitlines()
        return float(
            next(m for m in metrics if m.startswith("vllm:num_requests_running")).split()[-1]
        )

    page, endless = blotches(*A4, 22), {"max_tokens": 7000, "extra": {"ignore_eos": True}}
    streams = [server.chat(page, TASK, stream=True, **endless) for _ in range(3)]
    streams[0].close()  # Perhaps before it has started.
    next(iter(streams[1]))
    assert said(server.chat(page, TASK)) == tokens(generate(llm1, request(page))[0])
    assert running() > 0
    for stream in streams:
        stream.close()
    for _ in range(100):
        if not running():
            break
        time.sleep(0.1)
    assert running() == 0
