"""A request gets the same answer however the engine runs it."""

import psutil
import pytest
import torch
from vllm.multimodal import MULTIMODAL_REGISTRY

from testkit.data import A4, blotches
from testkit.engines import (
    assert_same_answers,
    forget,
    generate,
    generate_with_embeddings,
    mixed_requests,
    offline_engine,
    one_at_a_time,
    relative_error,
    request,
    tokens,
)

_alone = {}


@pytest.fixture
def alone(llm, version):
    if version not in _alone:
        _alone[version] = one_at_a_time(llm, mixed_requests(version))
    return _alone[version]


def test_answers_depend_on_the_page_and_the_mode(alone):
    assert len({tuple(tokens(output)) for output in alone}) == len(alone)


def test_mixed_batch(llm, version, alone):
    forget(llm)
    assert_same_answers(generate(llm, mixed_requests(version)), alone)


def test_prefix_caching(llm, version, alone):
    generate(llm, mixed_requests(version))
    again = generate(llm, mixed_requests(version))
    assert all(o.num_cached_tokens >= len(o.prompt_token_ids) - 128 for o in again)
    assert again[0].num_cached_tokens > 0
    assert_same_answers(again, alone)


def count_encodings(model):
    model.encodings = []
    model.counter = model.encoder.register_forward_hook(lambda *_: model.encodings.append(1))


def stop_counting(model):
    model.counter.remove()
    return len(model.encodings)


@pytest.mark.full
def test_a_second_task_on_the_same_page_skips_the_encoder(llm):
    forget(llm)
    llm.apply_model(count_encodings)
    for task in ("Free OCR.", "Parse the figure."):
        for seed in (11, 12):
            generate(llm, request(blotches(*A4, seed), task=task))
        assert llm.reset_prefix_cache()
    assert llm.apply_model(stop_counting) == [2]


@pytest.mark.full
def test_fused_attention_gives_the_same_answer(checkpoints, llm1):
    prompt = request(blotches(300, 200), mode="tiny")
    output, [expected] = generate_with_embeddings(llm1, prompt)
    with offline_engine(checkpoints[1], additional_config={"fused_sam_attention": True}) as llm:
        fused_output, [embeddings] = generate_with_embeddings(llm, prompt)
    assert 0 < relative_error(embeddings, expected) < 1e-4
    assert_same_answers([fused_output], [output])


@pytest.mark.full
def test_chunked_prefill_and_server_options(checkpoints, version, alone):
    """The server's options here are all overridden, except in the last two requests."""
    settings = {"max_num_batched_tokens": 100, "max_num_seqs": 4, "enable_prefix_caching": False}
    options = {"crop_mode": False, "max_tiles": 9}
    requests = mixed_requests(version)
    for prompt in requests:
        own = prompt["mm_processor_kwargs"]
        prompt["mm_processor_kwargs"] = {"mode": "gundam", "max_tiles": 6, **own}
    requests += [request(blotches(*A4, 1)), request(blotches(1920, 1080, 2), mode="gundam")]
    with offline_engine(
        checkpoints[version], mm_processor_kwargs=options, mm_processor_device="cpu", **settings
    ) as llm:
        assert_same_answers(generate(llm, requests), [*alone, alone[1], alone[2]])


def sam_qkv_rows(model):
    return len(model.encoder.sam_model.blocks[0].attn.qkv.weight)


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [
        {"tensor_parallel_size": 2},
        {"tensor_parallel_size": 2, "mm_encoder_tp_mode": "data", "enable_expert_parallel": True},
        {"pipeline_parallel_size": 2},
    ],
    ids=["tensor", "data-and-expert", "pipeline"],
)
def test_parallel(checkpoints, version, alone, settings):
    with offline_engine(checkpoints[version], **settings) as llm:
        assert_same_answers(generate(llm, mixed_requests(version)), alone)
        rows = llm.apply_model(sam_qkv_rows)
        assert rows == [48 if settings == {"tensor_parallel_size": 2} else 96] * 2
        listening = [
            connection.laddr.ip
            for child in psutil.Process().children(recursive=True)
            for connection in child.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert set(listening) == {"127.0.0.1"}


@pytest.mark.full
@pytest.mark.parametrize(("dtype", "bound"), [("bfloat16", 0.08), ("float16", 0.01)])
def test_half_precision(checkpoints, llm1, dtype, bound):
    prompt = request(blotches(1920, 1080))
    exact_output, [exact] = generate_with_embeddings(llm1, prompt)
    with offline_engine(checkpoints[1], dtype=dtype) as llm:
        output, [embeddings] = generate_with_embeddings(llm, prompt)
    assert embeddings.dtype == getattr(torch, dtype)
    assert relative_error(embeddings, exact) < bound
    assert tokens(output)[0] == tokens(exact_output)[0]


@pytest.fixture
def processor(llm):
    return MULTIMODAL_REGISTRY.create_processor(llm.model_config)


def test_dummy_input_is_the_largest_accepted(processor, version):
    inputs = processor.get_dummy_mm_inputs({"image": 2})
    most = {1: 1263, 2: 1553}[version]
    assert [place.length for place in inputs["mm_placeholders"]["image"]] == [most, most]
    assert processor.info.get_mm_max_tokens_per_item(8192, {"image": 1}) == {"image": most}
    sent = inputs["mm_kwargs"]["image"][0].get_data()
    assert sent["tiles"].shape[:2] == (9, 1)
    assert {tensor.dtype for tensor in sent.values()} == {torch.uint8}


def test_cache_keys_follow_the_views(processor):
    def key(page, **options):
        items = processor.info.parse_mm_data({"image": page})
        return processor("<image>", items, hf_processor_mm_kwargs=options)["mm_hashes"]["image"][0]

    page = blotches(*A4)
    assert key(page) == key(page, mode="gundam") == key(page, max_crops=9)
    assert key(page, mode="base") == key(page, crop_mode=False) == key(page, max_image_tokens=280)
    assert (
        len({key(page), key(page, mode="base"), key(page, max_tiles=2), key(blotches(*A4, 1))}) == 4
    )


def test_an_image_named_by_uuid_may_be_left_out_next_time(llm1):
    page, named = blotches(*A4, 7), {"multi_modal_uuids": {"image": ["page-7"]}}
    for mode in ("tiny", "small"):
        expected = generate(llm1, request(page, mode=mode))
        assert_same_answers(generate(llm1, request(page, mode=mode) | named), expected)
        assert_same_answers(generate(llm1, request(None, mode=mode) | named), expected)


def test_bad_server_options_stop_the_start(checkpoints):
    with pytest.raises(ValueError, match="has no mode 'tiny'"):  # noqa: SIM117
        with offline_engine(checkpoints[2], mm_processor_kwargs={"mode": "tiny"}):
            pass
