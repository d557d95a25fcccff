"""How large a picture may be."""

import os

# vLLM's own default for the same variable.
_DEFAULT_MAX_PIXELS = 178_956_970
# Resizing needs memory in proportion to the longer side, however few the pixels.
MAX_SIDE = 65_535


def check_size(width: int, height: int) -> None:
    if not width or not height:
        raise ValueError(f"The image is {width} x {height} pixels, so there is nothing to read.")
    limit = int(os.environ.get("VLLM_MAX_IMAGE_PIXELS", _DEFAULT_MAX_PIXELS))
    if 0 < limit < width * height:
        raise ValueError(
            f"The image is {width} x {height} pixels, over the limit of {limit:,} "
            "(VLLM_MAX_IMAGE_PIXELS). Scale it down: the model sees about 4 million at most."
        )
    if max(width, height) > MAX_SIDE:
        raise ValueError(
            f"The image is {width} x {height} pixels, and no side may be over {MAX_SIDE:,}. "
            "Cut it into pages."
        )
