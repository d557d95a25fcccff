"""Adding up the time that an engine's worker spends in some of its functions."""

import time
from collections import Counter

_seconds = Counter()


def start(name, owner, attribute):
    """Counts every later call of `owner.attribute` under `name`."""
    function = getattr(owner, attribute)

    def timed(*args, **kwargs):
        before = time.perf_counter()
        result = function(*args, **kwargs)
        _seconds[name] += time.perf_counter() - before
        return result

    setattr(owner, attribute, timed)


def take(model):
    """For `LLM.apply_model`: each name's seconds since it was last asked."""
    seconds = dict(_seconds)
    _seconds.clear()
    return seconds
