import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy.stats import ks_2samp

from ordinalrare.exceptions import DataError
from ordinalrare.placement import dask, l2p

from .conftest import FORMULA


@pytest.fixture(scope="module", autouse=True)
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with LocalCluster(n_workers=1, processes=False, **settings) as cluster, Client(cluster):
        yield


def test_dask_fit_equals_pandas_fit_on_small_data(fit, training_books, new_books):
    dask_fit = l2p(FORMULA, dd.from_pandas(training_books, npartitions=3), label="title")
    assert dask_fit.predict(new_books).equals(fit.predict(new_books))
    assert dask_fit.report(new_books[:2]).as_text() == fit.report(new_books[:2]).as_text()


def test_predict_is_lazy_for_dask_frame(fit, new_books):
    incomplete_data = new_books.assign(fame=new_books["fame"].mask(new_books.index % 7 == 0))
    lazy_predictions = fit.predict(dd.from_pandas(incomplete_data, npartitions=3))
    assert isinstance(lazy_predictions, dd.Series) and lazy_predictions.npartitions == 3
    assert lazy_predictions.compute().equals(fit.predict(incomplete_data))


def test_dask_sample_keeps_extremes_and_all_levels(monkeypatch, books):
    monkeypatch.setattr(dask, "MAX_AUTO_ROWS", 300)
    data = books.sort_values("sales", ignore_index=True)
    data.loc[1234, "genre"] = "opera"
    dask_frame = dd.from_pandas(data, npartitions=6)
    fit = l2p(
        FORMULA,
        dask_frame[~dask_frame["sales"].between(*data["sales"][[490, 1010]])],
        groups="pages",
    )
    sales = data["sales"][~data["sales"].between(*data["sales"][[490, 1010]])]
    assert 300 <= fit.nobs < 320 and f"from {len(sales):,}" in fit.summary().as_text()
    assert (fit.record.y.min(), fit.record.y.max()) == (sales.min(), sales.max())
    assert ks_2samp(fit.record.y, sales).statistic < 0.03
    assert "opera" in fit.record.sample.rows.columns["genre"]
    assert np.isfinite(fit.predict(data)).all()


def test_dask_fit_rejects_text_outcome(training_books):
    with pytest.raises(DataError, match="must be numeric"):
        l2p("genre ~ fame", dd.from_pandas(training_books, npartitions=2))
