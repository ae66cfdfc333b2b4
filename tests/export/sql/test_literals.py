import math
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpustump.export.sql.syntax import last_tick, number
from gpustump.inputs.columns import from_array


def test_a_database_reads_back_every_float_exactly(database):
    random = np.random.default_rng(0)
    values = (random.normal(size=2000) * 10.0 ** random.integers(-323, 308, 2000)).tolist()
    # SQLite 3.40 misreads the shortest digits of the first two.
    values += [1.528330717803562, 8347604875.348701, 0.0, 5e-324, 1.7976931348623157e308]
    values += [math.inf, -math.inf, 2.0**60, 1e22, 123456789012345678.0]
    rows = ", ".join(f"({number(value)})" for value in values)
    assert [row[0] for row in database.connection.execute(f"VALUES {rows}").fetchall()] == values


@given(st.integers(-(2**62), 2**62) | st.integers(-(10**10), 10**10))
def test_the_last_tick_is_the_last_that_the_model_reads_as_at_most_the_threshold(nanoseconds):
    threshold = float(Fraction(nanoseconds, 10**9))
    tick = last_tick(threshold, 10**9)
    last, following = from_array(np.array([tick, tick + 1], "M8[ns]")).values
    assert last <= threshold < following
