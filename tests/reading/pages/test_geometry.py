import numpy as np

from vllm_deepseek_ocr.core.geometry import Box


def test_the_overlap_is_a_share_of_the_larger_box():
    small, large = Box(0, 0, 10, 10), Box(5, 0, 25, 10)
    assert small.intersection(large) == Box(5, 0, 10, 10)
    assert small.overlap_share(large) == large.overlap_share(small) == 0.25


def test_boxes_that_lie_apart_both_ways_share_nothing():
    one, other = Box(0, 0, 10, 10), Box(20, 30, 40, 50)
    assert one.intersection(other).size == (-10, -20)
    assert one.overlap_share(other) == 0
    assert Box(0, 0, 0, 0).overlap_share(Box(0, 0, 0, 0)) == 0


def test_a_box_crops_a_picture():
    assert np.arange(12).reshape(3, 4)[Box(1, 2, 3, 3).slices].tolist() == [[9, 10]]
