"""Causal attention over vLLM's paged KV cache."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numba
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor
from vllm.config import VllmConfig
from vllm.config.cache import CacheDType
from vllm.utils.math_utils import cdiv
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
)
from vllm.v1.kv_cache_interface import KVCacheSpec
from vllm.v1.kv_cache_layout import KVCacheLayout

from vllm_deepseek_ocr.inference.cpu.loops import paged

_FEW_TOKENS = 32  # Up to this many new tokens count as a decoding step with its drafts.
# Above this many queries per key head, gathering the keys for torch beats our in-place loop.
_FEW_QUERIES = 6


@dataclass(frozen=True)
class _Request:
    rows: slice  # The rows of the request's new tokens within the batch.
    length: int  # The number of its tokens in the cache, including the new ones.
    blocks: Tensor
    mask: Tensor | None  # Needed only for several new tokens after old ones, or for a window.
    scratch: Tensor  # A shared buffer into which its blocks are gathered.
    is_windowed: bool = False


class PagedBackend(AttentionBackend):
    supported_dtypes: ClassVar[list[torch.dtype]] = [torch.float32, torch.bfloat16, torch.float16]
    supported_kv_cache_dtypes: ClassVar[list[CacheDType]] = ["auto"]
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @classmethod
    def supports_rswa(cls) -> bool:
        return True

    @staticmethod
    def get_impl_cls() -> type["_Attention"]:
        return _Attention

    @staticmethod
    def get_builder_cls() -> type["_Builder"]:
        return _Builder

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[KVCacheLayout, ...]:
        # Tokens come before heads, so that a request's blocks join up without a second copy.
        return (KVCacheLayout.LBNHC,)


class _Builder(AttentionMetadataBuilder[Any]):
    def __init__(
        self,
        kv_cache_spec: KVCacheSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        # One buffer is reused, since allocating for each request and layer costs more than
        # attending.
        self._scratch = torch.empty(0, dtype=vllm_config.model_config.dtype)  # type: ignore[arg-type]

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> list[_Request]:
        batch = common_attn_metadata
        spans = pairwise(batch.query_start_loc[: batch.num_reqs + 1].tolist())
        requests = []
        for index, ((start, stop), length) in enumerate(
            zip(spans, batch.seq_lens.tolist(), strict=False)
        ):
            new, mask = stop - start, None
            if 1 < new < length:
                mask = torch.ones(new, length, dtype=torch.bool).tril_(length - new)
            blocks = batch.block_table_tensor[index, : cdiv(length, self.kv_cache_spec.block_size)]
            request = _Request(slice(start, stop), length, blocks, mask, self._scratch)
            if new and batch.rswa_prefix_lens is not None:
                request = self._windowed(request, int(batch.rswa_prefix_lens[index]))
            requests += [request] * bool(new)
        return requests

    def _windowed(self, request: _Request, prompt: int) -> _Request:
        """Limit a request to its prompt and its latest output, as Unlimited-OCR requires.

        The blocks in between must not be read: vLLM has given them to other requests.
        """
        window, size = self.vllm_config.model_config.rswa_window, self.kv_cache_spec.block_size
        if window is None or request.length <= prompt + window:
            return request
        queries = torch.arange(request.length)[request.rows.start - request.rows.stop :, None]
        keys = torch.arange(request.length)
        keys = keys[
            (keys < cdiv(prompt, size) * size) | (keys // size >= (queries[0] - window + 1) // size)
        ]
        mask = (keys <= queries) & ((keys < prompt) | (queries - keys < window))
        return _Request(
            request.rows, len(keys), request.blocks[keys[::size] // size], mask, self._scratch, True
        )


class _Attention(AttentionImpl[Any]):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        wanted = {
            "ALiBi": alibi_slopes is not None,
            "sliding-window attention": sliding_window is not None,
            f"a {kv_cache_dtype} KV cache": kv_cache_dtype != "auto",
            "soft-capped attention": bool(logits_soft_cap),
            "encoder attention": attn_type != AttentionType.DECODER,
            "attention sinks": sinks is not None,
        }
        if lacking := [feature for feature, is_wanted in wanted.items() if is_wanted]:
            raise ValueError(f"vllm-deepseek-ocr's CPU platform does not support {lacking[0]}.")
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads
        self.head_size, self.scale, self.kv_cache_dtype = head_size, scale, kv_cache_dtype

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        # NumPy's calls cost less than torch's. It has no bfloat16, so values are copied as bytes.
        cache, new = (t.view(torch.uint8).numpy() for t in (kv_cache, torch.cat([key, value], -1)))
        slots = slot_mapping.numpy()
        live = np.flatnonzero(slots >= 0)
        blocks, places = np.divmod(slots[live], cache.shape[2])
        cache[blocks, :, places] = new[live]

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: list[_Request] | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if attn_metadata is None:  # A profiling run, with no cache yet.
            return output.zero_()
        cache = kv_cache.transpose(1, 2)  # Block, token, head, key and value.
        suits_loop = cache.dtype != torch.float16 and paged.supports(self.head_size)
        for request in attn_metadata:
            q, out = query[request.rows], output[request.rows]
            is_few = len(q) * self.num_heads <= _FEW_QUERIES * self.num_kv_heads
            if is_few and suits_loop and not request.is_windowed:
                where = paged.as_slots(kv_cache), request.blocks.numpy(), cache.shape[1]
                queries, threads = q.float().contiguous().numpy(), numba.get_num_threads()
                mixed = paged.attend(queries, self.scale, *where, request.length, threads)
                out.copy_(torch.from_numpy(mixed))
                continue
            history = torch.index_select(cache, 0, request.blocks, out=request.scratch.resize_(0))
            history = history.flatten(0, 1)[: request.length]
            k, v = rearrange(history, "n h (two d) -> two 1 h n d", two=2)
            out.copy_(self._attend(q, k, v, request.mask))
        return output

    def _attend(self, query: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        new = len(query)
        if new > _FEW_TOKENS or new == k.shape[2]:
            q = rearrange(query, "n h d -> 1 h n d")
            mixed = F.scaled_dot_product_attention(
                q, k, v, mask, is_causal=mask is None, scale=self.scale, enable_gqa=True
            )
            return rearrange(mixed, "1 h n d -> n h d")
        # The heads that share keys become rows of one product, so the keys are read once.
        q = rearrange(query, "n (h g) d -> 1 h (g n) d", h=self.num_kv_heads)
        rows = q.shape[2]
        if mask is not None:
            mask = mask.repeat(rows // new, 1)
        elif rows == 1 and q.dtype == torch.bfloat16:  # torch is far slower on a single row.
            q = q.repeat(1, 1, 2, 1)
        mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=self.scale)[:, :, :rows]
        return rearrange(mixed, "1 h (g n) d -> n (h g) d", n=new)
