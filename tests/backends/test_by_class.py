import numpy as np
import pytest

from gpustump.backends.by_class import RowsByClass
from gpustump.backends.threads import Threads
from gpustump.inputs.labels import Labels


@pytest.mark.parametrize("n_classes", [1, 2, 7])
@pytest.mark.parametrize("n_rows", [1, 50, 600_001])
def test_rows_are_sorted_by_class_and_keep_their_order_within_it(n_rows, n_classes):
    codes = np.random.default_rng(0).integers(n_classes, size=n_rows, dtype=np.uint16)
    threads = Threads(3)
    examples = RowsByClass.sort(Labels(np.arange(n_classes), codes), None, threads.map)
    threads.close()
    assert np.array_equal(examples.rows, np.argsort(codes, kind="stable"))
    assert np.array_equal(examples.bounds, np.sort(codes).searchsorted(range(n_classes + 1)))
