"""Checking each of our GPU kernels against its torch version, on the device, before use."""

import logging
from collections.abc import Callable

logger = logging.getLogger(f"vllm.{__name__}")

# For each kernel that this process has checked, why it is not used, or None if it is.
FAULTS: dict[str, str | None] = {}


def passes(name: str, agrees: Callable[[], bool]) -> bool:
    """Return whether a kernel may be used. `agrees` runs both versions and compares them."""
    try:
        fault = None if agrees() else "it does not agree with the plain version"
    except Exception as error:  # Triton and the driver raise many exception types of their own.
        fault = f"it does not compile or run ({' '.join(repr(error).split())[:300]})"
    if fault:
        message = (
            "Our kernel for %s is not used on this device, since %s. Plain torch does its work."
        )
        logger.warning(message, name, fault)
    FAULTS[name] = fault
    return fault is None
