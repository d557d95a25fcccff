"""The names under which vLLM knows our parts."""

_CLASSES = "vllm_deepseek_ocr.inference.model.classes"
MODELS = {
    "DeepseekOCRForCausalLM": f"{_CLASSES}:DeepseekOCRForCausalLM",
    "DeepseekOCR2ForCausalLM": f"{_CLASSES}:DeepseekOCR2ForCausalLM",
    "DeepseekOcr2ForConditionalGeneration": f"{_CLASSES}:DeepseekOCR2ForCausalLM",
    "UnlimitedOCRForCausalLM": f"{_CLASSES}:UnlimitedOCRForCausalLM",
}
GUARD = "vllm_deepseek_ocr.inference.decoding.guard:RepeatGuard"
UNLIMITED_GUARD = "vllm_deepseek_ocr.inference.decoding.guard:UnlimitedRepeatGuard"
# vLLM picks a renderer by the tokenizer's mode.
TOKENIZER_MODE, PAGED_TOKENIZER_MODE = "deepseek_ocr", "deepseek_ocr_paged"
RENDERERS = {TOKENIZER_MODE: "Renderer", PAGED_TOKENIZER_MODE: "PagedRenderer"}
EIGHT_BITS = "cpu_int8"  # For --quantization.
DRAFT_METHOD = "text_layer"
DRAFT_SCHEDULER = "vllm_deepseek_ocr.inference.drafts.scheduler.make_scheduler"
NO_DRAFTS = "no_drafts"  # A request's extra argument.
