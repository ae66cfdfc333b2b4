"""Categories and dates are decided from the whole column, however it is divided."""

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier
from tests.support.dask_tables import assert_fits_alike, divided

pytestmark = pytest.mark.usefixtures("client")


@pytest.mark.parametrize("cuts", [[1, 1, 40, 2000], [1500]], ids=len)
@pytest.mark.parametrize("parameters", [{"max_bins": 8}, {"min_samples_leaf": 200}], ids=str)
def test_weighted_pools_and_groups(cuts, parameters):
    random = np.random.default_rng(0)
    shop = random.geometric(0.03, 3000)
    X = pd.DataFrame({"shop": [f"s{x}" for x in shop], "id": [f"u{x}" for x in range(3000)]})
    y = np.where(random.random(3000) < 0.8, shop % 3, 0)
    weights = random.lognormal(size=3000) * (np.arange(3000) > 50)
    model = AdaBoostClassifier(5, backend="numpy", **parameters)
    on_cluster = assert_fits_alike(model, cuts, X, y, weights)
    found, alone = (
        m.model_.features.schema.categories[0] for m in (on_cluster, model.fit(X, y, weights))
    )
    assert 3 < found.n_bins < len(found.labels)
    assert found.pool == alone.pool


def test_text_dates_and_their_zone():
    times = pd.Series(pd.date_range("2020-01-01", periods=300, freq="7h", tz="Asia/Tokyo"))
    X = pd.DataFrame({"when": times.astype(str).mask(times.index < 20, "n/a")})
    model = assert_fits_alike(AdaBoostClassifier(3, backend="numpy"), [20, 100], X, times.dt.month)
    naive = divided(pd.DataFrame({"when": times.dt.tz_localize(None)}), [100])
    with pytest.raises(ValueError, match="column 'when' had times with a time zone"):
        model.predict(naive).compute()
