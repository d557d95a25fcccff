"""The outcome of one check, and keeping secrets out of it."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

_SECRET_FLAG = re.compile(r"--(hf.t|api.k).*")  # vLLM takes a flag that is cut short too.
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|PASSWORD|SECRET)$")
_SHORTEST = 6  # A shorter value is a switch, as in HF_HUB_DISABLE_IMPLICIT_TOKEN=1.
_IN_A_URL = re.compile(r"(?<=://)[^/\s]*@|\?\S*")


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str  # For a failure, it ends with what to do.

    def without(self, secrets: Iterable[str]) -> "Check":
        """Give a copy that can go in a public bug report."""
        detail = _IN_A_URL.sub("", self.detail)
        for secret in sorted(secrets, key=len, reverse=True):
            detail = detail.replace(secret, "***")
        return replace(self, detail=detail)


def secrets_in(api_key: str | None, flags: Sequence[str]) -> list[str]:
    """List the keys that an error may quote: ours, and those of the flags and the environment."""
    words = [part for flag in flags for part in flag.split("=", 1)]
    given = [value for name, value in pairwise(words) if _SECRET_FLAG.fullmatch(name)]
    given += [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    secrets = [one.strip() for one in given if len(one.strip()) >= _SHORTEST]
    return [*secrets, *filter(None, [(api_key or "").strip()])]
