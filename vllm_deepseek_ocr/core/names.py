"""The names under which vLLM knows our parts."""

_CLASSES = {
    "DeepseekOCRForCausalLM": "classes:DeepseekOCRForCausalLM",
    "DeepseekOCR2ForCausalLM": "classes:DeepseekOCR2ForCausalLM",
    "DeepseekOcr2ForConditionalGeneration": "classes:DeepseekOCR2ForCausalLM",
    "UnlimitedOCRForCausalLM": "unlimited:UnlimitedOCRForCausalLM",
}
MODELS = {name: f"vllm_deepseek_ocr.inference.model.{path}" for name, path in _CLASSES.items()}
GUARD = "vllm_deepseek_ocr.inference.decoding.guard:RepeatGuard"
UNLIMITED_GUARD = "vllm_deepseek_ocr.inference.decoding.guard:UnlimitedRepeatGuard"
# vLLM picks a renderer by the tokenizer's mode.
TOKENIZER_MODE, PAGED_TOKENIZER_MODE = "deepseek_ocr", "deepseek_ocr_paged"
RENDERERS = {TOKENIZER_MODE: "Renderer", PAGED_TOKENIZER_MODE: "PagedRenderer"}
EIGHT_BITS = "cpu_int8"  # For --quantization.
METHOD = "text_layer"
SCHEDULER = "vllm_deepseek_ocr.inference.drafts.scheduler.make_scheduler"
NO_DRAFTS = "no_drafts"  # A request's extra argument.
DEFAULT_WIDTH = 4  # The widest. docs/performance.md has the figures behind this.
