"""A PDF's page as a scanner would give it."""

import math
from dataclasses import replace

import numpy as np
from PIL import Image, ImageFilter


def write_scan(picture, file, degrees, seed=0):
    """Skewed, blurred, grey and noisy, and through JPEG."""
    picture = picture.convert("L").rotate(degrees, Image.Resampling.BICUBIC, fillcolor=255)
    grey = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.5))) * 0.8 + 30
    grey += np.random.default_rng(seed).normal(0, 4, grey.shape)
    Image.fromarray(grey.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=70)
    return file


def skewed_point(x, y, degrees, size):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = x - size[0] / 2, y - size[1] / 2
    return x * cos + y * sin + size[0] / 2, y * cos - x * sin + size[1] / 2


def skewed_blocks(blocks, degrees, size):
    def around(box):
        corners = np.array([skewed_point(x, y, degrees, size) for x in box[::2] for y in box[1::2]])
        return tuple(round(edge) for edge in (*corners.min(0), *corners.max(0)))

    return [replace(block, boxes=tuple(map(around, block.boxes))) for block in blocks]
