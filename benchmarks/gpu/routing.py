"""How evenly tokens are shared among the experts.

No real routing is recorded, so the mark is even routing, which training aims for.
"""

import numpy as np

_STEP_TOKENS = 32  # In much larger steps every expert is read, even if routing is uneven.


def spread(picks, experts):
    """The worst layer's figures. `picks` is tokens by layers by the experts chosen."""
    tokens, _, chosen = picks.shape
    used = (picks[..., None] == np.arange(experts)).any(2)  # Tokens by layers by experts.
    shares = used.sum(0) / (tokens * chosen)
    entropy = -(shares * np.log(np.maximum(shares, 1e-12))).sum(1)

    # A step costs as many experts as it reads, and its tokens come from anywhere in their pages.
    size = min(_STEP_TOKENS, tokens)
    steps = np.random.default_rng(0).permutation(tokens)[: tokens - tokens % size].reshape(-1, size)
    read = used[steps].any(1).sum(2).mean(0)
    read_if_even = experts * (1 - (1 - chosen / experts) ** size)
    return {
        "experts": experts,
        "effective_experts": round(float(np.exp(entropy).min()), 1),
        "busiest_expert_over_even": round(float(shares.max() * experts), 2),
        "experts_read_over_even": round(float(read.min() / read_if_even), 2),
    }
