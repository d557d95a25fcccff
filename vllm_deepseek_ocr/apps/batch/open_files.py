"""Keeping a run within the limit on open files."""

import os
import resource

_ENOUGH = 65_536
_FOR_THE_REST, _FOR_A_WORKER = 24, 3
_FOR_A_PAGE = 5  # Its connection, its document's lock, and the files that are being written.


def raise_limit() -> int:
    """As far as the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := min(hard, _ENOUGH)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return max(soft, wanted)


def most_pages_at_once(workers: int) -> int:
    taken = len(os.listdir("/proc/self/fd")) + _FOR_THE_REST + _FOR_A_WORKER * workers
    return max(1, (raise_limit() - taken) // _FOR_A_PAGE)
