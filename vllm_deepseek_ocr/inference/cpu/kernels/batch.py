"""Replacement kernels that build a step's inputs and block tables, and record its outputs.

`idx_mapping` gives each request of the batch its slot in the runner's per-request state, and
`query_start_loc` its first token in the batch. A block table lists a request's KV cache blocks.
"""

import ctypes

import numpy as np
import torch
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.kernels.launch import Grid, Ints, RareCase


def gather_prefill(
    grid: Grid,
    *,
    input_ids: Ints,
    next_prefill_tokens: Ints,
    idx_mapping: Ints,
    query_start_loc: Ints,
    all_token_ids: Ints,
    prefill_lens: Ints,
    num_computed_tokens: Ints,
    **_: object,
) -> None:
    """Copy the next part of each unfinished prompt into `input_ids`."""
    for i, slot in enumerate(idx_mapping):
        to_come = all_token_ids[slot, num_computed_tokens[slot] :]
        left = prefill_lens[slot] - num_computed_tokens[slot]
        if left > 0:
            start, stop = query_start_loc[i : i + 2]
            input_ids[start:stop] = to_come[: stop - start]
            ahead = to_come[stop - start : left][: len(next_prefill_tokens)]
            next_prefill_tokens[:, slot] = 0
            next_prefill_tokens[: len(ahead), slot] = ahead


def number_positions(
    grid: Grid,
    *,
    pos: Ints,
    seq_lens: Ints,
    idx_mapping: Ints,
    query_start_loc: Ints,
    num_computed_tokens: Ints,
    **_: object,
) -> None:
    requests = len(idx_mapping)
    edges = query_start_loc[: requests + 1]
    computed, new = num_computed_tokens[idx_mapping], np.diff(edges)
    seq_lens[:requests] = computed + new
    seq_lens[requests:] = 0
    rows = np.arange(edges[0], edges[-1])
    pos[rows] = rows + np.repeat(computed - edges[:-1], new)


def gather_decode(
    grid: Grid,
    *,
    input_ids: Ints,
    idx_mapping: Ints,
    last_sampled_tokens: Ints,
    query_start_loc: Ints,
    seq_lens: Ints,
    prefill_len: Ints,
    draft_tokens: Ints,
    cu_num_logits: Ints,
    logits_indices: Ints,
    num_new_sampled_tokens: int,
    **_: object,
) -> None:
    """Copy each decoding request's last token and drafts into `input_ids`, and index its logits."""
    for i, slot in enumerate(idx_mapping):
        first, last = cu_num_logits[i : i + 2]
        count, stop = last - first, query_start_loc[i + 1]
        logits_indices[first:last] = np.arange(stop - count, stop)
        if seq_lens[i] <= prefill_len[slot]:
            continue
        if num_new_sampled_tokens and seq_lens[i] - count >= prefill_len[slot]:
            input_ids[stop - count] = last_sampled_tokens.flat[slot]
        if (drafts := count - num_new_sampled_tokens) > 0:
            input_ids[stop - drafts : stop] = draft_tokens[slot, :drafts]


def count_sampled(
    grid: Grid,
    *,
    num_sampled: Ints,
    num_rejected: Ints,
    seq_lens: Ints,
    cu_num_logits: Ints,
    idx_mapping: Ints,
    prefill_len: Ints,
    is_single_token: bool,
) -> None:
    n = len(idx_mapping)
    if is_single_token:  # vLLM has not filled in the counts in this case.
        num_sampled[:n] = 1
    past_prefill = seq_lens[:n] >= prefill_len[idx_mapping]
    num_sampled[:n] *= past_prefill
    num_rejected[:n] = (np.diff(cu_num_logits[: n + 1]) - num_sampled[:n]) * past_prefill


def record_sampled(
    grid: Grid,
    *,
    idx_mapping: Ints,
    num_computed_tokens: Ints,
    last_sampled_tokens: Ints,
    output_bin_counts: Ints | None,
    sampled_tokens: Ints,
    num_sampled: Ints,
    num_rejected: Ints,
    query_start_loc: Ints | None,
    all_token_ids: Ints,
    total_len: Ints,
    draft_tokens: Ints | None,
    draft_tokens_out: Ints,
    **_: object,
) -> None:
    """Append each request's accepted tokens to its history, and advance its counts."""
    for i, slot in enumerate(idx_mapping):
        if slot < 0:
            continue
        if draft_tokens is not None:
            draft_tokens_out[slot] = draft_tokens[i]
        tokens = sampled_tokens[i, : num_sampled[i]]
        if len(tokens):
            last_sampled_tokens.flat[slot] = tokens[-1]
            # A request's last step may sample past the end of its row.
            room = all_token_ids[slot, total_len[slot] :][: len(tokens)]
            room[:] = tokens[: len(room)]
            total_len[slot] += len(tokens)
            if output_bin_counts is not None:
                np.add.at(output_bin_counts[slot], tokens, 1)
        fed = 0 if query_start_loc is None else query_start_loc[i + 1] - query_start_loc[i]
        num_computed_tokens[slot] += fed - num_rejected[i]


def record_computed(
    grid: Grid, *, idx_mapping: Ints, num_computed_tokens: Ints, query_start_loc: Ints
) -> None:
    num_computed_tokens[idx_mapping] += np.diff(query_start_loc[: len(idx_mapping) + 1])


def write_rows(
    grid: Grid,
    *,
    output: Ints | Tensor,
    output_stride: int,
    write_indices: Ints,
    write_starts: Ints,
    write_contents: Ints | Tensor,
    write_cu_lens: Ints,
    multi_group: bool,
    **_: object,
) -> None:
    if multi_group:
        raise RareCase
    target, contents = torch.as_tensor(output).view(-1), torch.as_tensor(write_contents)
    begin = 0
    for i, end in enumerate(write_cu_lens[: grid[0]].tolist()):
        at = int(write_indices[i]) * output_stride + int(write_starts[i])
        target[at : at + end - begin] = contents[begin:end]
        begin = end


def gather_tables(
    grid: Grid,
    *,
    batch_idx_to_req_idx: Ints,
    src_block_table_ptrs: Ints,
    dst_block_table_ptrs: Ints,
    block_table_strides: Ints,
    num_blocks: Ints,
    mask_sliding_window: bool,
    **_: object,
) -> None:
    if mask_sliding_window:
        raise RareCase
    groups, rows = grid
    for group in range(groups):
        width = block_table_strides[group]
        source = _table_at(src_block_table_ptrs[group], num_blocks.shape[1], width)
        target = _table_at(dst_block_table_ptrs[group], rows, width)
        target[len(batch_idx_to_req_idx) :] = 0
        for row, slot in enumerate(batch_idx_to_req_idx):
            used = num_blocks[group, slot]
            target[row, :used] = source[slot, :used]


def map_slots(
    grid: Grid,
    *,
    idx_mapping: Ints,
    query_start_loc: Ints,
    pos: Ints,
    block_table_ptrs: Ints,
    block_table_strides: Ints,
    block_sizes: Ints,
    slot_mapping_enabled: Ints,
    slot_mappings: Ints,
    cp_size: int,
    pad_id: int,
    **_: object,
) -> None:
    """Compute the position in the KV cache at which each token of the step is stored."""
    if cp_size > 1:
        raise RareCase
    slots = np.repeat(idx_mapping, np.diff(query_start_loc[: len(idx_mapping) + 1]))
    live = np.flatnonzero(slots >= 0)
    slot_mappings[: grid[0]] = pad_id
    for group in np.flatnonzero(slot_mapping_enabled[: grid[0]]):
        rows = slots.max(initial=0) + 1
        table = _table_at(block_table_ptrs[group], rows, block_table_strides[group])
        size = np.int64(block_sizes[group])
        blocks, offsets = np.divmod(pos[live], size)
        slot_mappings[group, live] = table[slots[live], blocks] * size + offsets


def _table_at(address: np.integer, rows: int, width: int) -> Ints:
    """Return an array over a block table, which vLLM passes to its kernels as a raw address."""
    memory = (ctypes.c_int32 * int(rows * width)).from_address(int(address))
    return np.frombuffer(memoryview(memory), np.int32).reshape(rows, width)
