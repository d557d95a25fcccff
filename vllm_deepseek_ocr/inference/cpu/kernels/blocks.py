"""Keeping the tables that map a request's tokens to blocks of the KV cache."""

import ctypes

import numpy as np
import torch
from torch import Tensor

from vllm_deepseek_ocr.inference.cpu.kernels.launch import Grid, Ints, RareCase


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
    """vLLM hands these kernels its tables as raw addresses."""
    memory = (ctypes.c_int32 * int(rows * width)).from_address(int(address))
    return np.frombuffer(memoryview(memory), np.int32).reshape(rows, width)
