"""vLLM's encoder graph manager in a real engine, with graphs that a CPU can replay."""

import pytest
import torch
from vllm.model_executor.models.interfaces import supports_encoder_cudagraph
from vllm.model_executor.models.utils import StageMissingLayer
from vllm.platforms import current_platform

from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from testkit.data import blotches
from testkit.engines import (
    assert_same_answers,
    forget,
    generate,
    mixed_requests,
    offline_engine,
    one_at_a_time,
    request,
    tokens,
)
from tests.support import graphs
from vllm_deepseek_ocr.inference.encoder.pages import Encoder
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model.graphs import EncoderGraphs

pytestmark = pytest.mark.skipif(not current_platform.is_cpu(), reason="the graphs are a CPU's")


def default_budgets(worker):
    from vllm.v1.worker.encoder_cudagraph import EncoderCudaGraphManager

    model = worker.get_model()
    assert supports_encoder_cudagraph(model)
    return EncoderCudaGraphManager(worker.vllm_config, "cpu", None, model).path_token_budgets


def test_any_one_page_has_a_graph_for_each_of_its_views(llm, version):
    [budgets] = llm.collective_rpc(default_budgets)
    most_views = {1: {512: 14, 640: 9, 1024: 3, 1280: 2}, 2: {768: 9, 1024: 5}}[version]
    assert budgets == {
        str(side): [views * (side // 64) ** 2 for views in range(most + 1)]
        for side, most in most_views.items()
    }


def test_nothing_is_captured_where_vllm_left_the_encoder_out():
    model = EncoderGraphs()
    with torch.device("meta"):
        model.encoder = Encoder(read_sizes(make_config(1)))
    assert model.get_encoder_cudagraph_config().modalities == ["image"]
    model.encoder = StageMissingLayer("image_tower", model.encoder)
    assert model.get_encoder_cudagraph_config().modalities == []


def small_checkpoint(folder, version):
    """Without global layers, whose recorded steps would be most of the time."""
    config = make_config(version)
    parts = config["vision_config"]["width"]
    parts["sam_vit_b"] = parts["sam_vit_b"] | {"layers": 1, "global_attn_indexes": []}
    return write_checkpoint(folder, config), config


@pytest.mark.full
def test_replayed_graphs_give_the_eager_answers(version, tmp_path):
    folder, config = small_checkpoint(tmp_path, version)
    requests = mixed_requests(version)
    budgets = {"encoder_cudagraph_max_token_budget": {1: 600, 2: 864}[version]}  # Six tiles.
    with offline_engine(folder, compilation_config=budgets) as llm:

        def with_positions_times(factor):
            name = "model.sam_model.pos_embed"
            table = seeded_weights(config)[name] * factor
            llm.apply_model(lambda model: list(model.load_weights([(name, table)])))
            return one_at_a_time(llm, requests[:1])

        changed = with_positions_times(-1)
        assert tokens(changed[0]) != tokens(with_positions_times(1)[0])
        eager = one_at_a_time(llm, requests)
        llm.collective_rpc(graphs.capture)

        for prompt, expected in zip(requests, eager, strict=True):
            assert_same_answers(one_at_a_time(llm, [prompt]), [expected])
            [(hits, misses)] = llm.collective_rpc(graphs.take_counts)
            assert hits > 0
            assert misses == 0

        forget(llm)  # More views than some of the graphs hold.
        assert_same_answers(generate(llm, requests), eager)
        assert_same_answers(with_positions_times(-1), changed)


@pytest.mark.full
def test_graphs_with_a_whole_encoder_on_each_device(tmp_path):
    folder, _ = small_checkpoint(tmp_path, 2)
    requests = [request(blotches(300, 200)), request(blotches(900, 400, 1), blotches(300, 200, 2))]
    settings = {"tensor_parallel_size": 2, "mm_encoder_tp_mode": "data"}
    budgets = {"encoder_cudagraph_max_token_budget": 288}
    with offline_engine(folder, compilation_config=budgets, **settings) as llm:
        eager = one_at_a_time(llm, requests)
        llm.collective_rpc(graphs.capture)
        assert_same_answers(one_at_a_time(llm, requests), eager)
        assert all(hits > 0 for hits, _ in llm.collective_rpc(graphs.take_counts))
