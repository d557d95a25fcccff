"""Our calls of vLLM's kernels. Without a GPU, vLLM's own plain versions stand in for them."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from vllm.model_executor.layers.activation import QuickGELU
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.platforms import current_platform

from testkit.checkpoints import make_config, seeded_weights
from testkit.data import A4
from testkit.engines import relative_error
from tests.support.launches import counting_launches
from vllm_deepseek_ocr.core.imaging.modes import Options
from vllm_deepseek_ocr.inference import kernel_checks
from vllm_deepseek_ocr.inference.encoder import fused, operators
from vllm_deepseek_ocr.inference.encoder.layers import Layers
from vllm_deepseek_ocr.inference.encoder.operators import FusedOperators, Operators
from vllm_deepseek_ocr.inference.encoder.pages import Encoder
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model import vllm_layers

DEVICE = torch.device(current_platform.device_type)


def assert_plain_memory(*tensors):
    """The kernels take each tensor for rows of one type, in memory that no other one shares."""
    assert all(tensor.is_contiguous() for tensor in tensors)
    assert len({tensor.dtype for tensor in tensors}) == 1
    assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(tensors)


def gelu_quick(out, x):
    assert_plain_memory(out, x)
    out.copy_(QuickGELU.forward_native(None, x))


def rms_norm(out, x, weight, epsilon):
    assert_plain_memory(out, x, weight)
    out.copy_(torch.rms_norm(x, weight.shape, weight, epsilon))


def fused_add_rms_norm(x, residual, weight, epsilon):
    assert_plain_memory(x, residual, weight)
    assert x.shape == residual.shape
    x.copy_(torch.rms_norm(residual.add_(x), weight.shape, weight, epsilon))


def rotary_embedding(positions, query, key, head_size, table, is_neox):
    assert_plain_memory(query, key, table)
    assert (positions.dtype, positions.stride()) == (torch.int64, (1,))
    assert len(positions) == len(query) == len(key)
    assert query.shape[1] % key.shape[1] == key.shape[1] % head_size == 0
    arguments = positions, query, key, head_size, table.shape[1], table, is_neox
    for old, new in zip((query, key), RotaryEmbedding.forward_static(*arguments), strict=True):
        old.copy_(new)


KERNELS = (gelu_quick, rms_norm, fused_add_rms_norm, rotary_embedding)


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    if not current_platform.is_cuda_alike():
        for kernel in KERNELS:
            monkeypatch.setattr(torch.ops._C, kernel.__name__, kernel, raising=False)


def tower(version, chosen):
    config, layers = make_config(version), Layers()
    layers.operators = chosen
    weights, encoder = seeded_weights(config), Encoder(read_sizes(config), layers)
    encoder.load_state_dict({name: weights[f"model.{name}"] for name in encoder.state_dict()})
    return (encoder.vision_model if version == 1 else encoder.qwen2_model).to(DEVICE)


@pytest.mark.parametrize("views", [1, 3])
@torch.no_grad()
def test_a_tower_gives_the_same_with_the_kernels(version, views):
    width = read_sizes(make_config(version)).tower.width
    tokens = torch.randn(views, 144, width, device=DEVICE)
    given = tokens.clone()
    actual, plain = (tower(version, chosen)(tokens) for chosen in (FusedOperators(), Operators()))
    assert relative_error(actual, plain) < 1e-5
    assert torch.equal(tokens, given)  # DeepSeek-OCR's projector reads them too.


@pytest.mark.full
@torch.no_grad()
def test_the_compiler_is_given_plain_torch(monkeypatch):
    for kernel in KERNELS:
        monkeypatch.setattr(torch.ops._C, kernel.__name__, None)
    x, norm = torch.randn(2, 8, device=DEVICE), torch.nn.RMSNorm(8, device=DEVICE)

    def feed_forward(chosen):
        return chosen.quick_gelu(chosen.add_and_norm(x, x.clone(), norm)[1])

    compiled = torch.compile(feed_forward, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(FusedOperators()), feed_forward(Operators()))


@pytest.mark.full
@torch.inference_mode()
def test_an_a4_page_takes_few_operations(version, monkeypatch):
    """Views and empty tensors do not count, since they launch nothing. An attention is one."""

    def noting(name):
        return lambda *_, **__: names.append(name)

    def attention(q, k, v, attn_mask=None):
        names.append("attention")
        return q.new_empty(q.transpose(1, 2).shape).transpose(1, 2)  # As on CUDA, token by token.

    monkeypatch.setattr(F, "scaled_dot_product_attention", attention)
    monkeypatch.setattr(fused.kernel, "run", noting("SAM's attention"))
    for kernel in KERNELS:
        monkeypatch.setattr(torch.ops._C, kernel.__name__, noting(kernel.__name__))
    sizes, layers = read_sizes(make_config(version, full_encoder=True)), Layers(is_fused=True)
    layers.operators, page = FusedOperators(), Options(sizes.family).layout(*A4)
    with torch.device("meta"):
        encoder = Encoder(sizes, layers).bfloat16()
        overview = torch.empty(page.global_side, page.global_side, 3, dtype=torch.uint8)
        tiles = overview.new_empty(page.rows, page.columns, page.tile_side, page.tile_side, 3)
    for _ in range(2):  # The first page builds the position tables.
        with counting_launches() as names:
            encoder([overview], [tiles])
    assert (names.count("SAM's attention"), names.count("attention")) == (2 * 12, 2 * 24)
    assert len(names) <= {1: 800, 2: 1400}[version]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_check_passes_the_kernels(dtype):
    assert operators.agrees(dtype, DEVICE)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("gelu_quick", lambda out, x: out.fill_(torch.nan)),
        ("rms_norm", lambda out, x, weight, epsilon: rms_norm(out, x, weight**0, epsilon)),
        ("fused_add_rms_norm", lambda x, residual, *rest: fused_add_rms_norm(residual, x, *rest)),
        ("rotary_embedding", lambda *given: rotary_embedding(*given[:-1], is_neox=False)),
    ],
)
def test_the_check_passes_no_other(monkeypatch, name, wrong):
    monkeypatch.setattr(torch.ops._C, name, wrong)
    assert not operators.agrees(torch.bfloat16, DEVICE)


@pytest.mark.parametrize(
    ("is_gpu", "setting", "expected"),
    [
        (True, {}, FusedOperators),
        (True, {"fused_encoder_operators": False}, Operators),
        (False, {"fused_encoder_operators": True}, Operators),
    ],
)
def test_a_gpu_uses_them_unless_told_not_to(monkeypatch, is_gpu, setting, expected):
    card = SimpleNamespace(is_cuda=lambda: False, is_cuda_alike=lambda: is_gpu, device_type=DEVICE)
    monkeypatch.setattr(vllm_layers, "current_platform", card)
    monkeypatch.setattr(kernel_checks, "FAULTS", {})
    config = SimpleNamespace(
        additional_config=setting,
        compilation_config=SimpleNamespace(compile_mm_encoder=False),
        model_config=SimpleNamespace(dtype=torch.bfloat16),
        parallel_config=SimpleNamespace(tensor_parallel_size=1),
        quant_config=None,
    )
    layers = vllm_layers.VllmLayers(config, read_sizes(make_config(1)), "encoder")
    assert type(layers.operators) is expected
