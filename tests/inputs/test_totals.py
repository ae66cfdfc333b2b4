from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustump.inputs.labels import ClassTotals, Labels, exact_sum

SMALLEST = Fraction(5e-324)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=40))
def test_the_sum_of_any_weights_is_exact(weights):
    assert exact_sum(np.array(weights)) * SMALLEST == sum(map(Fraction, weights))


def test_a_long_sum_of_the_widest_digits_is_exact():
    below_one = np.nextafter(1, 0)
    assert exact_sum(np.full(100_001, below_one)) * SMALLEST == 100_001 * Fraction(below_one)


@pytest.mark.parametrize("cut", range(5))
def test_the_totals_of_parts_add_up_to_that_of_the_whole(cut):
    weights, classes = np.array([2.0**53, 1, 1, 0.5]), np.array(["a", "b"])
    codes = np.array([0, 0, 0, 1])
    head = ClassTotals.of(Labels(classes, codes[:cut]), weights[:cut])
    tail = ClassTotals.of(Labels(classes, codes[cut:]), weights[cut:])
    whole = ClassTotals.merge([head, tail])
    assert whole.weights().tolist() == [2**53 + 2, 0.5]
    assert (whole.sizes.tolist(), whole.heaviest) == ([3, 1], 2**53)
