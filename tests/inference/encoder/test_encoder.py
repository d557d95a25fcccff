import json
import subprocess
import sys

import pytest
import torch
from PIL import Image

from testkit.checkpoints import make_config, seeded_weights
from testkit.data import A4, ROOT, blotches
from testkit.engines import relative_error
from tests.support.hub import skipped_without
from tests.support.real_data import real_data
from vllm_deepseek_ocr.core.imaging.modes import BASE, OCR, Options
from vllm_deepseek_ocr.core.imaging.pictures import to_page
from vllm_deepseek_ocr.core.imaging.views import cut_views
from vllm_deepseek_ocr.inference.encoder.layers import Layers, TableCache
from vllm_deepseek_ocr.inference.encoder.pages import Encoder
from vllm_deepseek_ocr.inference.encoder.sam import Sam
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes


@pytest.fixture
def encoder(version):
    config = make_config(version)
    weights, encoder = seeded_weights(config), Encoder(read_sizes(config))
    encoder.load_state_dict({name: weights[f"model.{name}"] for name in encoder.state_dict()})
    return encoder


def inputs(encoder, sizes, device="cpu"):
    options = Options(encoder.sizes.family)
    views = [
        cut_views(to_page(blotches(*size, i)), options.layout(*size))
        for i, size in enumerate(sizes)
    ]
    overviews = [torch.from_numpy(view.overview).to(device) for view in views]
    return overviews, [torch.from_numpy(view.tiles).to(device) for view in views]


def test_published_sizes_are_the_defaults(version):
    config = make_config(version, full_encoder=True, full_decoder=True)
    assert read_sizes({"architectures": config["architectures"]}) == read_sizes(config)
    name = {1: "DeepSeek-OCR", 2: "DeepSeek-OCR-2"}[version]
    published = json.loads(real_data(f"checkpoints/{name}/config.json").read_text())
    assert read_sizes(published) == read_sizes(config)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"heads": 5}, "5 heads do not divide"), ({"downsample_channels": [8, 9]}, "CLIP is 48 wide")],
)
def test_sizes_that_do_not_fit_together_are_refused(change, message):
    config = make_config(1)
    parts = config["vision_config"]["width"]
    parts["sam_vit_b"] = parts["sam_vit_b"] | change
    with pytest.raises(ValueError, match=message):
        read_sizes(config)


@pytest.mark.full
def test_pages_encode_the_same_together_as_alone(encoder):
    overviews, tiles = inputs(encoder, [A4, (300, 200), (1920, 1080)])
    for page, overview, grid in zip(encoder(overviews, tiles), overviews, tiles, strict=True):
        assert relative_error(page, encoder([overview], [grid])[0]) < 1e-5


def test_device_path_batches_across_pages_within_a_bound_and_never_syncs(encoder):
    """Tensors on the meta device have no values, so anything that reads one back raises."""
    encoder.to("meta")
    batches = []
    encoder.sam_model.register_forward_pre_hook(lambda _, x: batches.append(x[0].shape[:2]))
    sizes = [(1920, 1080)] * 5
    pages = encoder(*inputs(encoder, sizes, "meta"))
    family = encoder.sizes.family
    assert [len(page) for page in pages] == [
        family.count_tokens(Options(family).layout(*sizes[0]))
    ] * 5
    tile_batches = [(9, 640), (1, 640)] if family is OCR else [(6, 768), (4, 768)]
    assert batches == [*tile_batches, (3, 1024), (2, 1024)]


@pytest.mark.full
def test_position_tables_are_built_once(encoder):
    views = inputs(encoder, [(1920, 1080)])
    [first] = encoder(*views)
    for cache in encoder.modules():
        if isinstance(cache, TableCache):
            cache.build = None
    assert torch.equal(encoder(*views)[0], first)


@pytest.mark.full
@pytest.mark.parametrize(("dtype", "bound"), [(torch.bfloat16, 0.08), (torch.float16, 0.01)])
def test_half_precision_stays_near_float32(encoder, dtype, bound):
    views = inputs(encoder, [(1920, 1080)])
    [exact], [page] = encoder(*views), encoder.to(dtype)(*views)
    assert page.dtype == dtype
    assert relative_error(page, exact) < bound


@pytest.mark.full
@pytest.mark.parametrize(
    ("module", "absent"),
    [("inference.encoder.pages", "vllm"), ("core.imaging.views", "torch"), ("plugin", "torch")],
)
def test_layers_import_only_what_is_below_them(module, absent):
    program = f"import sys, vllm_deepseek_ocr.{module}; sys.exit({absent!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.full
def test_sam_with_trained_weights_equals_transformers():
    from transformers import SamVisionModel

    model = "facebook/sam-vit-base"
    with skipped_without(model):
        theirs = SamVisionModel.from_pretrained(model).vision_encoder
    renames = {
        "neck.conv1": "neck.0",
        "neck.layer_norm1": "neck.1",
        "neck.conv2": "neck.2",
        "neck.layer_norm2": "neck.3",
        "layers.": "blocks.",
        "layer_norm": "norm",
        "projection": "proj",
    }
    state = theirs.state_dict()
    for old, new in renames.items():
        state = {name.replace(old, new): tensor for name, tensor in state.items()}
    ours = Sam(read_sizes(make_config(1, full_encoder=True)).sam, Layers(), "sam")
    assert ours.load_state_dict(state, strict=False) == (["net_2.weight", "net_3.weight"], [])

    page = Image.open(ROOT / "examples" / "page.png").convert("RGB")
    overview = cut_views(to_page(page), OCR.layout(BASE, 6, *page.size)).overview
    pixels = torch.from_numpy(overview)[None] / 127.5 - 1
    with torch.no_grad():
        expected = theirs(pixels.movedim(-1, 1)).last_hidden_state.movedim(1, -1)
        assert relative_error(ours.features(pixels), expected) < 1e-4
