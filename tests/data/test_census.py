from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustump.data.census import Census, exact_sum

SMALLEST = Fraction(5e-324)


@given(st.lists(st.floats(0, allow_infinity=False), max_size=40))
def test_the_sum_of_any_weights_is_exact(weights):
    assert exact_sum(np.array(weights)) * SMALLEST == sum(map(Fraction, weights))


def test_a_long_sum_of_the_widest_digits_is_exact():
    below_one = np.nextafter(1, 0)
    assert exact_sum(np.full(100_001, below_one)) * SMALLEST == 100_001 * Fraction(below_one)


@pytest.mark.parametrize("cut", range(5))
def test_the_censuses_of_parts_add_up_to_that_of_the_whole(cut):
    weights, classes = np.array([2.0**53, 1, 1, 0.5]), np.array(["a", "b"])
    bounds = np.array([0, 3, 4])
    head = Census.of(classes, bounds.clip(0, cut), weights[:cut])
    tail = Census.of(classes, bounds.clip(cut) - cut, weights[cut:])
    whole = Census.merge([head, tail])
    assert whole.class_weights().tolist() == [2**53 + 2, 0.5]
    assert (whole.sizes.tolist(), whole.heaviest) == ([3, 1], 2**53)
