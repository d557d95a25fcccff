"""Which of vLLM's flags a page's text depends on. A run against a server cannot ask vLLM."""

import re
from collections.abc import Iterable

# Flags that one changes to get past a crash or to go faster.
_MEMORY = (
    r"gpu-memory-utilization|kv-cache-memory-bytes|num-gpu-blocks-override|block-size"
    r"|(mm-processor|encoder)-cache-(gb|size)|(cpu-|kv-)?offload.*|enforce-eager"
)
_BATCH = r"max-num-.*|enable-(prefix-caching|chunked-prefill)|async-scheduling|renderer-num-workers"
_PARALLEL = (
    r"(.*-)?parallel(-.*)?|[tpe]p|[dp]cp|dp[a-z]?|distributed-.*|mm-encoder-tp-mode|device-ids"
    r"|disable-custom-all-reduce"
)
_OTHER = r"spec-.*|speculative-config|sc|download-dir|hf-token|enable-mm-embeds"
_HARMLESS = re.compile(rf"--?(no-)?({_MEMORY}|{_BATCH}|{_PARALLEL}|{_OTHER})(\..*)?")


def text_flags(words: Iterable[str]) -> list[list[str]]:
    """Each flag that matters with its values, the same however they were spelled and ordered."""
    flags: list[list[str]] = [[""]]
    for word in words:
        if re.match("--?[a-z]", word):
            name, *value = word.split("=", 1)
            flags.append([name.replace("_", "-"), *value])
        else:
            flags[-1].append(word)
    kept = (flag for flag in flags if any(flag) and not _HARMLESS.fullmatch(flag[0]))
    return sorted(kept, key=lambda flag: flag[0])  # Of a flag that is given twice, the last counts.
