"""The names under which vLLM knows our parts."""

MODELS = {
    "DeepseekOCRForCausalLM": "vllm_deepseek_ocr.model.classes:DeepseekOCRForCausalLM",
    "DeepseekOCR2ForCausalLM": "vllm_deepseek_ocr.model.classes:DeepseekOCR2ForCausalLM",
}
GUARD = "vllm_deepseek_ocr.decoding.guard:RepeatGuard"
TOKENIZER_MODE = "deepseek_ocr"
