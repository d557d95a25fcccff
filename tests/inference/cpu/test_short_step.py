"""Decoding through the compiled loops alone, against the same engine through vLLM's layers."""

from unittest.mock import patch

import pytest
import torch

from testkit import engines
from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from tests.inference.cpu.test_weights import on_our_platform

pytestmark = on_our_platform

# The first steps hold a prompt's end beside other requests' next tokens.
PROMPTS = [{"prompt_token_ids": list(range(5, 5 + length))} for length in (1, 30, 250)]


def answers(llm, is_short):
    """With how many steps went through vLLM's layers."""

    def begin(worker):
        model = worker.get_model()
        worker.worker.has_short_steps, model.short_step = is_short, None
        worker.spy = patch.object(
            model.language_model, "forward", wraps=model.language_model.forward
        )
        worker.forward = worker.spy.start()

    def end(worker):
        worker.spy.stop()
        worker.worker.has_short_steps = True
        return worker.forward.call_count

    assert llm.collective_rpc(lambda worker: worker.worker.has_short_steps) == [True]
    llm.collective_rpc(begin)
    try:
        outputs = engines.one_at_a_time(llm, PROMPTS)
        engines.forget(llm)
        outputs += engines.generate(llm, PROMPTS)
    finally:
        [calls] = llm.collective_rpc(end)
    return outputs, calls


def assert_short_steps_change_nothing(llm):
    (short, few), (plain, many) = answers(llm, True), answers(llm, False)
    engines.assert_same_answers(short, plain)
    assert few <= 3 < 64 <= many


def test_the_answers_are_those_of_vllms_layers(llm2):
    assert_short_steps_change_nothing(llm2)


def test_a_weight_that_a_later_load_moves_is_followed(llm1):
    name = "model.layers.1.self_attn.o_proj.weight"
    original = seeded_weights(make_config(1))[name]

    def answer_with(tensor):
        llm1.apply_model(lambda model: model.load_weights([(name, tensor)]))
        return engines.tokens(*engines.one_at_a_time(llm1, PROMPTS[:1]))

    # The second does not fit bfloat16, so it gets new memory.
    before, changed, after = map(answer_with, (original, -1.001 * original.float(), original))
    assert before == after != changed


@pytest.mark.full
def test_a_decoder_with_other_settings(tmp_path):
    changes = {"num_key_value_heads": 1, "norm_topk_prob": True, "routed_scaling_factor": 2.5}
    config = make_config(1, rope_theta=500.0, **changes)
    weights = seeded_weights(config)
    for name in [name for name in weights if name.startswith("model.layers.")]:
        if "k_proj" in name or "v_proj" in name:
            weights[name] = weights[name][:32].clone()
    with engines.offline_engine(write_checkpoint(tmp_path, config, weights)) as llm:
        assert_short_steps_change_nothing(llm)


@pytest.mark.full
def test_bfloat16_is_no_further_from_float32_than_through_vllms_layers(checkpoints, llm2):
    def scores(llm):
        engines.forget(llm)
        prompts = [{"prompt_token_ids": list(range(start, start + 40))} for start in range(3, 23)]
        outputs = [engines.generate(llm, one, max_tokens=1, logprobs=20)[0] for one in prompts]
        return [output.outputs[0].logprobs[0] for output in outputs]

    def error(found):
        pairs = zip(found, exact, strict=True)
        gaps = [own[t].logprob - true[t].logprob for own, true in pairs for t in own.keys() & true]
        return torch.tensor(gaps).abs().mean()

    def turn_off(worker):
        worker.worker.has_short_steps, worker.get_model().short_step = False, None

    exact = scores(llm2)
    with engines.offline_engine(checkpoints[2], dtype="bfloat16") as llm:
        short = error(scores(llm))
        llm.collective_rpc(turn_off)
        assert short < error(scores(llm))


@pytest.mark.full
def test_an_engine_without_its_decoder_has_none(checkpoints):
    with engines.offline_engine(checkpoints[2], mm_encoder_only=True) as llm:
        assert llm.collective_rpc(lambda worker: worker.worker.has_short_steps) == [False]
