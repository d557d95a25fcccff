"""The engines to start and what to measure on each, the most valuable first."""

from dataclasses import dataclass, field, replace

from benchmarks.verify import FP8
from vllm_deepseek_ocr.core.names import DRAFT_METHOD, GUARD, PAGE_GROUP, UNLIMITED_GUARD


@dataclass(frozen=True)
class Case:
    measures: tuple[str, ...]  # Keys of measures.MEASURES.
    settings: dict = field(default_factory=dict)
    compilation: dict = field(default_factory=dict)
    built_in: bool = False
    pinned_width: int = 0  # Otherwise our drafts' width is fitted step by step.
    concurrency_scale: float = 1
    variant: str | None = None  # Another kind of checkpoint, as weights.py writes it.

    def scaled(self, workload):
        return replace(workload, concurrency=round(workload.concurrency * self.concurrency_scale))


_DRAFTS = {"speculative_config": {"method": DRAFT_METHOD}}
_NGRAMS = {
    "speculative_config": {
        "method": "ngram_gpu",
        "num_speculative_tokens": 3,
        "prompt_lookup_min": 2,
        "prompt_lookup_max": 5,
    }
}
_EXACT = {"dtype": "float32", "enforce_eager": True}
_ENCODER_GRAPHS = {"cudagraph_mm_encoder": True}
_UNFUSED_ENCODER = {"additional_config": {"fused_encoder_operators": False}}
_PREFILL_GRAPHS = {"max_prefill_cudagraph_capture_tokens": 4096}  # About as far as ours reach.
_PAGES = ("born_digital", "scans")
_FEWER_PAGES = ("born_digital_at_half", "born_digital_at_eighth", "scans_at_eighth")
_WIDTH = (*_PAGES, "born_digital_at_eighth")

# The built-in model takes no text layer, so a scan and a born-digital page are the same to it.
CASES = {
    "ours": Case((*_PAGES, "tokens", "encoder", *_FEWER_PAGES), _DRAFTS),
    "builtin": Case(("preprocessed", "tokens", "encoder", "scans"), built_in=True),
    "builtin_tuned": Case(
        ("preprocessed", "tokens", "encoder"),
        _NGRAMS,
        _ENCODER_GRAPHS | _PREFILL_GRAPHS,
        built_in=True,
    ),
    "tesseract": Case(("scans_with_tesseract", "scans"), _DRAFTS),
    "encoder_graphs": Case(("encoder", "born_digital"), _DRAFTS, _ENCODER_GRAPHS),
    "encoder_compiled": Case(("encoder", "born_digital"), _DRAFTS, {"compile_mm_encoder": True}),
    "encoder_unfused": Case(("encoder", "tokens"), _DRAFTS | _UNFUSED_ENCODER),
    "ocr_2": Case(("encoder", "tokens"), variant="ocr_2"),
    "ocr_2_unfused": Case(("encoder", "tokens"), _UNFUSED_ENCODER, variant="ocr_2"),
    "no_layout": Case(("born_digital_without_layout", "born_digital"), _DRAFTS),
    "up_to_4": Case(_WIDTH, _DRAFTS | {"spec_tokens": 4}),
    "width_8": Case(_WIDTH, pinned_width=8),
    "no_groups": Case(_PAGES, _DRAFTS | {"additional_config": {PAGE_GROUP: 1}}),
    "no_drafts": Case(("scans", "tokens", "scans_at_eighth")),
    "ours_float32": Case(("tokens",), _DRAFTS | _EXACT),
    "builtin_float32": Case(("tokens",), _EXACT, built_in=True),
    **{name: Case(("born_digital", "tokens"), _DRAFTS | one) for name, one in FP8.items()},
    "routing": Case(("routing",), {"enable_return_routed_experts": True, "enforce_eager": True}),
    "width_4": Case(_WIDTH, pinned_width=4),
    "width_2": Case(_WIDTH, pinned_width=2),
    **{
        f"groups_of_{size}": Case(_PAGES, _DRAFTS | {"additional_config": {PAGE_GROUP: size}})
        for size in (4, 8)  # By default, a group is as large as a step.
    },
    "more_pages": Case(("born_digital",), _DRAFTS, concurrency_scale=1.5),
    # In case one of builtin_tuned's settings is a loss, or stops it from starting.
    "builtin_graphs": Case(
        ("preprocessed",), compilation=_ENCODER_GRAPHS | _PREFILL_GRAPHS, built_in=True
    ),
    "builtin_ngrams": Case(("preprocessed",), _NGRAMS, built_in=True),
    "builtin_more_pages": Case(("preprocessed",), built_in=True, concurrency_scale=1.5),
    "fp8_checkpoint": Case(("tokens",), _DRAFTS, variant="fp8_all"),
    "compressed_checkpoint": Case(("tokens",), _DRAFTS, variant="compressed_all"),
    "compressed_decoder": Case(("tokens",), _DRAFTS, variant="compressed_decoder"),
    "builtin_compressed_decoder": Case(("tokens",), built_in=True, variant="compressed_decoder"),
    "unlimited": Case(("tokens",), _DRAFTS, variant="unlimited"),
    "builtin_unlimited": Case(("tokens",), built_in=True, variant="unlimited"),
    "unlimited_2": Case(("tokens",), variant="unlimited_2"),
    "builtin_unlimited_2": Case(("tokens",), built_in=True, variant="unlimited_2"),
}


def engine_settings(case, workload, given):
    """`given` is from the user. A case keeps the settings that it is there to measure."""
    settings, compilation = {"max_num_seqs": workload.concurrency}, {}
    if case.built_in:
        compilation["max_decode_cudagraph_capture_requests"] = workload.concurrency
        # No page comes twice, so caches would only cost it hashing. Ours keeps its defaults.
        settings |= {"mm_processor_cache_gb": 0, "enable_prefix_caching": False}
        settings["logits_processors"] = [
            UNLIMITED_GUARD if "unlimited" in str(case.variant) else GUARD
        ]
    if width := case.pinned_width:
        settings["speculative_config"] = {
            "method": DRAFT_METHOD,
            "num_speculative_tokens": width,
            "num_speculative_tokens_per_batch_size": [(1, workload.concurrency, width)],
        }
    if workload.small:
        settings["skip_mm_profiling"] = True
    settings |= given | case.settings
    if own := case.settings.get("additional_config"):
        settings["additional_config"] = given.get("additional_config", {}) | own
    if settings.get("speculative_config"):
        settings["per_request_spec_decode_metrics"] = "summary"
    compilation |= given.get("compilation_config", {}) | case.compilation
    return settings | {"compilation_config": compilation}
