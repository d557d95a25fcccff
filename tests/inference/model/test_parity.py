"""Our engine's embeddings and tokens against two other implementations, in float32."""

import pytest
import torch

from testkit.checkpoints import make_config, write_checkpoint
from testkit.data import A4, blotches
from testkit.engines import (
    BUILT_IN,
    assert_same_answers,
    generate_with_embeddings,
    in_fresh_process,
    mixed_requests,
    offline_engine,
    relative_error,
    request,
    tokens,
)
from testkit.reference import Reference
from tests.support.marks import slow
from vllm_deepseek_ocr.core.imaging.modes import OCR, OCR2, Options
from vllm_deepseek_ocr.core.imaging.pictures import to_page
from vllm_deepseek_ocr.core.imaging.views import cut_views


def assert_equals_transformers(llm, folder, version, requests):
    reference = Reference(folder)
    image_id = llm.get_tokenizer().get_vocab()["<image>"]
    for prompt in requests:
        options = Options({1: OCR, 2: OCR2}[version]).updated(prompt["mm_processor_kwargs"])
        pages = prompt["multi_modal_data"]["image"]
        expected = torch.cat(
            [reference.embed(cut_views(to_page(p), options.layout(*p.size))) for p in pages]
        )
        output, embeddings = generate_with_embeddings(llm, prompt)
        assert relative_error(torch.cat(embeddings), expected) < 1e-4
        assert tokens(output) == reference.greedy(output.prompt_token_ids, image_id, expected, 16)


@pytest.mark.parametrize("part", [slice(1), *slow(slice(1, None))], ids=["usual", "others"])
def test_equals_transformers(llm, checkpoints, version, part):
    assert_equals_transformers(llm, checkpoints[version], version, mixed_requests(version)[part])


def run_built_in(folder, requests):
    with offline_engine(folder) as llm:
        [module] = llm.apply_model(lambda model: type(model).__module__)
        assert module.startswith("vllm.model_executor.models.")
        return [generate_with_embeddings(llm, prompt) for prompt in requests]


@pytest.mark.full
def test_full_size_encoder_equals_the_built_in_model_and_transformers(version, tmp_path):
    folder = write_checkpoint(tmp_path, make_config(version, full_encoder=True))
    requests = [request(blotches(*A4)), request(blotches(300, 200))]
    if version == 1:
        # A square page for large, as the built-in model stretches what the authors letterbox.
        for side, size in ((512, A4), (640, A4), (1280, (900, 900))):
            requests += [request(blotches(*size), base_size=side, image_size=side, crop_mode=False)]
    expected = in_fresh_process(run_built_in, folder, requests, env=BUILT_IN)
    with offline_engine(folder) as llm:
        for prompt, (their_output, [theirs]) in zip(requests, expected, strict=True):
            output, [ours] = generate_with_embeddings(llm, prompt)
            assert output.prompt_token_ids == their_output.prompt_token_ids
            print("relative error:", relative_error(ours, theirs))
            assert relative_error(ours, theirs) < 1e-4
            assert_same_answers([output], [their_output])
        if version == 2:
            assert_equals_transformers(llm, folder, version, [request(blotches(1920, 1080))])
