"""The names and class paths by which vLLM knows our parts, for code that cannot import them."""

_CLASSES = "vllm_deepseek_ocr.inference.model.classes"
MODELS = {
    "DeepseekOCRForCausalLM": f"{_CLASSES}:DeepseekOCRForCausalLM",
    "DeepseekOCR2ForCausalLM": f"{_CLASSES}:DeepseekOCR2ForCausalLM",
    "DeepseekOcr2ForConditionalGeneration": f"{_CLASSES}:DeepseekOCR2ForCausalLM",
    "UnlimitedOCRForCausalLM": f"{_CLASSES}:UnlimitedOCRForCausalLM",
}
GUARD = "vllm_deepseek_ocr.inference.decoding.guard:RepeatGuard"
UNLIMITED_GUARD = "vllm_deepseek_ocr.inference.decoding.guard:UnlimitedRepeatGuard"
# vLLM picks a renderer by the tokenizer mode, so each of our renderers has a mode of its own.
TOKENIZER_MODE, PAGED_TOKENIZER_MODE = "deepseek_ocr", "deepseek_ocr_paged"
RENDERERS = {TOKENIZER_MODE: "Renderer", PAGED_TOKENIZER_MODE: "PagedRenderer"}
EIGHT_BITS = "cpu_int8"  # The value of --quantization for 8-bit weights on a CPU.
CPU_WORKER = "vllm_deepseek_ocr.inference.cpu.worker.Worker"
DRAFT_METHOD = "text_layer"  # The value of --spec-method that drafts from a page's own text.
# The value of --scheduler-cls that chooses how many draft tokens each step checks.
DRAFT_SCHEDULER = "vllm_deepseek_ocr.inference.drafts.scheduler.make_scheduler"
# The value of --scheduler-cls that admits pages in groups. The one above does that too.
GROUP_SCHEDULER = "vllm_deepseek_ocr.inference.groups.make_scheduler"
PAGE_GROUP = "page_group"  # The key of --additional-config that sets a group's size.
NO_DRAFTS = "no_drafts"  # The key in a request's `extra_args` that turns its drafts off.
