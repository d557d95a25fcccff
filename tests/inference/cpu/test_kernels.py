"""Each replacement against vLLM's own kernel in Triton's interpreter, through vLLM's launchers."""

import importlib

import pytest
import torch
from vllm.platforms import CpuArchEnum, current_platform
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p
from vllm.v1.worker.cpu.buffer_utils import UvaBuffer
from vllm.v1.worker.gpu import buffer_utils, input_batch
from vllm.v1.worker.gpu.block_table import BlockTables
from vllm.v1.worker.gpu.buffer_utils import StagedWriteTensor
from vllm.v1.worker.gpu.sample import gumbel, logprob, min_p, penalties
from vllm.v1.worker.gpu.spec_decode import rejection_sampler, rejection_sampler_utils

from tests.support.marks import slow
from vllm_deepseek_ocr.inference.cpu.kernels import REPLACEMENTS, sampling, vllm_0_35
from vllm_deepseek_ocr.inference.cpu.kernels.launch import Replacement

pytestmark = pytest.mark.skipif(not current_platform.is_cpu(), reason="needs the interpreter")

SLOTS, REQUESTS, LENGTH, VOCAB, DRAFTS = 8, 5, 48, 2500, 3
CPU = torch.device("cpu")


def ints(low, high, *shape, dtype=torch.int32):
    return torch.randint(low, high, shape, dtype=dtype)


def edges(lengths):
    return torch.cat([torch.zeros(1), lengths.cumsum(0)]).int()


def choice(values):
    return torch.tensor(values)[torch.randint(len(values), [SLOTS])]


class Step:
    """A random step in which requests are before, at and past the end of their prefill."""

    def __init__(self):
        self.slots = torch.randperm(SLOTS)[:REQUESTS].int()
        self.logit_counts = ints(1, DRAFTS + 2, REQUESTS)
        self.new = self.logit_counts + ints(0, 3, REQUESTS)
        self.starts, self.logit_starts = edges(self.new), edges(self.logit_counts)
        self.computed, self.prefill = ints(0, 16, SLOTS), ints(1, 16, SLOTS)
        self.lengths = self.computed[self.slots] + self.new
        self.history = ints(0, VOCAB, SLOTS, LENGTH)
        self.input_ids, self.last = ints(0, VOCAB, 64), ints(0, VOCAB, SLOTS, 1, dtype=torch.int64)
        self.drafts = ints(0, VOCAB, SLOTS, DRAFTS, dtype=torch.int64)
        self.row_slots = self.slots.repeat_interleave(self.logit_counts)
        self.rows = len(self.row_slots)
        self.logits = 3 * torch.randn(self.rows, VOCAB)


def prefill(s):
    ahead = ints(0, 9, 2, SLOTS)
    input_batch.prepare_prefill_inputs(
        s.input_ids, ahead, s.slots, s.starts, s.history, s.prefill, s.computed
    )
    return s.input_ids, ahead


def positions(s):
    pos, lengths = ints(0, 9, 64, dtype=torch.int64), ints(1, 9, SLOTS)
    input_batch.prepare_pos_seq_lens(s.slots, s.starts, s.computed, pos, lengths)
    return pos, lengths


def decode(s):
    return s.input_ids, input_batch.combine_sampled_and_draft_tokens(
        *(s.input_ids, s.slots, s.last, s.starts, s.lengths, s.prefill),
        *(s.drafts, s.logit_starts, s.rows),
    )


def count(s):
    sampled = ints(1, 3, REQUESTS).minimum(s.logit_counts)
    others = s.lengths, s.logit_starts, s.slots, s.prefill
    ways = [{}] if vllm_0_35.IS_INSTALLED else [{}, {"single_token": True}]
    return [input_batch.get_num_sampled_and_rejected(sampled + 0, *others, **way) for way in ways]


def record(s):
    counts, total = ints(0, 3, SLOTS, VOCAB), ints(0, 30, SLOTS)
    sampled = ints(0, 3, REQUESTS, DRAFTS + 1, dtype=torch.int64)
    drafts = ints(0, VOCAB, REQUESTS, DRAFTS, dtype=torch.int64)
    s.slots[1] = -1
    for optional in ((counts, s.starts, drafts), (None, None, None)):
        input_batch.post_update(
            *(s.slots, s.computed, s.last, optional[0], sampled),
            *(ints(0, DRAFTS + 2, REQUESTS), ints(0, 2, REQUESTS), optional[1]),
            *(s.history, total, optional[2], s.drafts),
        )
    return s.computed, s.last, counts, s.history, total, s.drafts


def record_computed(s):
    input_batch.post_update_num_computed_tokens(s.slots, s.computed, s.starts)
    return s.computed


def write(s):
    tables = [StagedWriteTensor((SLOTS, 20), t, CPU) for t in (torch.int32, torch.float32)]
    for table in tables:
        for slot, length in zip(s.slots.tolist(), s.new.tolist(), strict=True):
            table.stage_write(slot, slot, ints(1, 99, length).tolist())
        table.apply_write()
    return [table.gpu for table in tables]


def block_tables(s):
    results = []
    for sizes in ([4], [4, 8]):
        tables = BlockTables(sizes, SLOTS, 64, [12] * len(sizes), CPU)
        for slot in s.slots.tolist():
            tables.append_block_ids(slot, [ints(1, 99, 6 + slot % 3).tolist() for _ in sizes], True)
        tables.apply_staged_writes()
        results += tables.gather_block_tables(s.slots, REQUESTS + 1)
        results += [tables.compute_slot_mappings(s.slots, s.starts, ints(0, 24, 64).long(), 64)]
    return results


def penalise(s):
    local = torch.cat([torch.arange(n) for n in s.logit_counts]).int()
    penalties.apply_penalties(
        *(s.logits, s.row_slots, ints(0, 4, s.rows), local),
        *(choice([1.0, 1.3]), choice([0.0, 0.4]), choice([0.0, -0.7])),
        ints(-(2**31), 2**31 - 1, SLOTS, VOCAB // 32 + 1),
        ints(0, 3, SLOTS, VOCAB),
    )
    return s.logits


def temperature(s):
    gumbel.apply_temperature(s.logits, s.row_slots, choice([0.0, 1.0, 0.6]))
    return s.logits


def floor(s):
    min_p.apply_min_p(s.logits, s.row_slots, choice([0.0, 0.05, 0.5]))
    return s.logits


def sample(s):
    seeds, pos = ints(-(2**62), 2**62, SLOTS, dtype=torch.int64), ints(0, 99, s.rows).long()
    settings = (s.row_slots, choice([0.0, 1.0, 2.0]), seeds, pos)
    s.logits[:, ::3] = -torch.inf
    return [
        gumbel.gumbel_sample(s.logits, *settings, apply_temperature=True, is_drafting=False),
        gumbel.gumbel_sample(s.logits.half(), *settings, False, False),
        gumbel.gumbel_sample(s.logits, *settings, False, False, use_fp64=True),
    ]


def score(s):
    scores = logprob.compute_topk_scores(s.logits, 3, ints(0, VOCAB, s.rows, dtype=torch.int64))
    return scores.logprobs, scores.selected_token_ranks


def check_drafts(s):
    """Drafts that are mostly right, some wrong and some padding; greedy, and then mixed."""
    slots, local = input_batch.expand_idx_mapping(s.slots, s.rows, s.logit_starts, DRAFTS + 1)
    rows, seeds = torch.arange(s.rows), ints(-(2**62), 2**62, SLOTS, dtype=torch.int64)
    guesses = s.logits.argmax(1).roll(1).where(torch.rand(s.rows) < 0.75, 7).int()
    positions = s.computed[slots].long() + local + 4
    drafts, pos = rejection_sampler.gather_draft_sampled(
        guesses, positions, rows, slots, local, s.prefill
    )
    results = [slots, local, drafts, pos]
    for temperatures in (torch.zeros(SLOTS), choice([0.0, 1.0])):
        sampled, counts = rejection_sampler_utils.rejection_sample(
            s.logits,
            None,
            drafts,
            s.logit_starts,
            pos,
            s.slots,
            slots,
            local,
            temperatures,
            seeds,
            DRAFTS,
        )
        flat = torch.zeros(s.rows, dtype=torch.int64)
        rejection_sampler._flatten_sampled_kernel[(REQUESTS,)](
            flat, sampled, sampled.stride(0), counts, s.logit_starts
        )
        results += [counts, flat]
    return results


CASES = {
    **dict.fromkeys(["number_rows", "gather_drafts", "summarise", "accept"], check_drafts),
    **dict.fromkeys(["resample", "append_resampled", "flatten_sampled"], check_drafts),
    "gather_prefill": prefill,
    "number_positions": positions,
    "gather_decode": decode,
    "count_sampled": count,
    "record_sampled": record,
    "record_computed": record_computed,
    "write_rows": write,
    "gather_tables": block_tables,
    "map_slots": block_tables,
    "penalise": penalise,
    "apply_temperature": temperature,
    "apply_min_p": floor,
    "sample": sample,
    "pick_best_block": sample,
    "score_tokens": score,
    "rank_tokens": score,
}


# vLLM's top-k and top-p kernel does not run in the interpreter.
COMPARABLE = [name for name, f in REPLACEMENTS.items() if f is not vllm_0_35.keep_likeliest]


@pytest.mark.parametrize("seed", [0, *slow(1, 2, 3)])
@pytest.mark.parametrize("name", COMPARABLE, ids=lambda name: REPLACEMENTS[name].__name__)
def test_replacement_equals_the_original(name, seed, monkeypatch):
    def run():
        torch.manual_seed(seed)
        return CASES[REPLACEMENTS[name].__name__](Step())

    def replacement(*args, **kwargs):
        REPLACEMENTS[name](*args, **kwargs)
        finished.append(True)  # Not reached if the launch is left to the original.

    monkeypatch.setattr(buffer_utils, "UvaBuffer", UvaBuffer)  # As vLLM's CPU worker does.
    expected = run()
    module_name, attribute = name.rsplit(".", 1)
    module, finished = importlib.import_module(module_name), []
    monkeypatch.setattr(module, attribute, Replacement(getattr(module, attribute), replacement))
    torch.testing.assert_close(run(), expected)
    assert finished


@pytest.mark.parametrize(
    ("use_k", "use_p", "kept"), [(True, False, [2, 4]), (False, True, [4, 2]), (True, True, [2, 2])]
)
def test_top_k_and_top_p_keep_the_likeliest(use_k, use_p, kept, monkeypatch):
    """Through vLLM's own choice of an operator, for each kind of CPU."""
    k, p = torch.tensor([2, 4], dtype=torch.int32), torch.tensor([1.0, 0.7])
    for kind in (CpuArchEnum.X86, CpuArchEnum.ARM):
        monkeypatch.setattr(current_platform, "get_cpu_architecture", lambda kind=kind: kind)
        scores = torch.tensor([0.5, 0.3, 0.15, 0.05]).log().repeat(2, 1)
        if vllm_0_35.IS_INSTALLED:  # It launches a kernel, which only a worker has replaced.
            flags = {"topk_enabled": use_k, "topp_enabled": use_p}
            vllm_0_35.keep_likeliest((1,), logits=scores, k=k.numpy(), p=p, **flags)
        else:
            scores = apply_top_k_top_p(scores, k if use_k else None, p if use_p else None)
        assert scores.isfinite().tolist() == [[i < n for i in range(4)] for n in kept]


def test_top_k_keeps_exactly_k_of_tied_scores():
    sampling.keep_likeliest(scores := torch.tensor([[1.0, 2.0, 1.0, 1.0]]), torch.tensor([2]))
    assert scores.isfinite().tolist() == [[True, True, False, False]]
