"""How much of each of many boxes lies on a mask, in time that grows with their number alone."""

import cv2
import numpy as np
from numpy.typing import NDArray

from vllm_deepseek_ocr.pages.words import Boxes
from vllm_deepseek_ocr.schema.blocks import Size

_CELLS = 500  # Along the page's longer side, in a mask that is painted here.


def painted(boxes: Boxes, size: Size) -> NDArray[np.uint8]:
    """A small picture of the page that counts the boxes over each place."""
    scale = _CELLS / max(size)
    mask = np.zeros((max(1, round(size[1] * scale)), max(1, round(size[0] * scale))), np.uint8)
    for left, top, right, bottom in _cells(boxes, mask, size).tolist():
        mask[top:bottom, left:right] += 1
    return mask


def erase(mask: NDArray[np.uint8], boxes: Boxes, size: Size) -> None:
    for left, top, right, bottom in _cells(boxes, mask, size).tolist():
        mask[top:bottom, left:right] = 0


def share_on(mask: NDArray[np.uint8], boxes: Boxes, size: Size) -> NDArray[np.float64]:
    """The mean of the mask in each box. The mask shows the whole page, at any scale."""
    left, top, right, bottom = _cells(boxes, mask, size).T
    if len(boxes) == 1:
        return np.array([mask[top[0] : bottom[0], left[0] : right[0]].mean()])
    sums = np.asarray(cv2.integral(mask))
    inside = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return inside / ((right - left) * (bottom - top))


def share_under(covers: Boxes, boxes: Boxes, size: Size) -> NDArray[np.float64]:
    """The share of each box that lies under any of the covers."""
    if not (len(covers) and len(boxes)):
        return np.zeros(len(boxes))
    return share_on((painted(covers, size) > 0).view(np.uint8), boxes, size)


def middles(boxes: Boxes) -> Boxes:
    """The middle half of each box's height, which the lines above and below do not reach."""
    quarter = (boxes[:, 3:] - boxes[:, 1:2]) / 4
    return boxes + quarter * [0, 1, 0, -1]


def _cells(boxes: Boxes, mask: NDArray[np.uint8], size: Size) -> NDArray[np.int64]:
    """Each box has at least one cell."""
    shape = np.array(mask.shape[::-1])
    cells = np.rint(boxes * np.tile(shape / size, 2)).astype(np.int64)
    first = cells[:, :2].clip(0, shape - 1)
    return np.hstack([first, cells[:, 2:].clip(first + 1, shape)])
