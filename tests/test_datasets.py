import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pooch
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from causalreg import CausalregError, datasets

ROOT = Path(__file__).parents[1]
CATALOG = datasets.catalog().set_index("name")
SHIPPED = list(CATALOG.index[CATALOG["shipped"]])
TEXTBOOK = ["florida", "women", "mps", "minwage", "star"]
SAMPLE_CSV = b"x,y\n1,2\n3,4\n"


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache")
    monkeypatch.setattr("requests.get", Mock(side_effect=ConnectionError))


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback server for the set 'toy', the only one in the catalogue."""
    state = SimpleNamespace(status=200, body=SAMPLE_CSV, hits=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.hits += 1
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        entry = {
            "file": "Toy.csv",
            "url": f"http://127.0.0.1:{http.server_port}/Toy.csv",
            "sha256": hashlib.sha256(SAMPLE_CSV).hexdigest(),
        }
        monkeypatch.setattr(datasets, "_load_entries", lambda: {"toy": entry})
        monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("CAUSALREG_DATA", raising=False)
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        http.shutdown()


def assert_as_catalogued(name):
    data = datasets.load(name)
    assert len(data) == CATALOG.loc[name, "rows"]
    assert list(data) == list(datasets.codebook(name)["column"])


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_set_is_as_catalogued(name, offline):
    assert_as_catalogued(name)


@pytest.mark.parametrize("name", TEXTBOOK)
def test_textbook_set_is_as_catalogued(name, external_data_directory, offline):
    assert_as_catalogued(name)


def test_every_set_is_credited_and_described(offline):
    assert list(CATALOG) == ["description", "rows", "source", "citation", "licence", "shipped"]
    for name, row in CATALOG.iterrows():
        assert all(row.drop("shipped"))
        assert all(datasets.codebook(name)["description"])


def test_the_folder_holds_the_shipped_sets_and_no_textbook_file():
    files = list((ROOT / "data").glob("*.csv*"))
    assert sorted(file.name.split(".")[0] for file in files) == sorted(SHIPPED)
    assert list(CATALOG.index[~CATALOG["shipped"]]) == TEXTBOOK
    assert sum(file.stat().st_size for file in files) < 2_000_000


def test_changing_a_frame_does_not_change_the_next():
    data = datasets.load("nsw")
    data["treat"] = 0
    assert datasets.load("nsw")["treat"].sum() == 185


def test_nsw_gives_the_experimental_estimate():
    fit = smf.ols("re78 ~ treat", datasets.load("nsw")).fit(cov_type="HC2")
    assert (fit.params["treat"], fit.bse["treat"]) == pytest.approx((1794.34, 671.00), abs=0.005)


def test_cps_stacks_under_nsw():
    pd.testing.assert_series_equal(datasets.load("cps").dtypes, datasets.load("nsw").dtypes)


def test_single_precision_sources_are_not_rounded():
    earnings = datasets.load("cps")["re78"]
    assert earnings.dtype == "float64"
    np.testing.assert_allclose(earnings, earnings.astype("float32"), rtol=1e-14)


def test_grunfeld_equals_its_source():
    source = sm.datasets.grunfeld.load_pandas().data
    pd.testing.assert_frame_equal(datasets.load("grunfeld"), source, check_dtype=False)


def test_darfur_gives_the_published_partial_r2():
    controls = "age + farmer_dar + herder_dar + pastvoted + hhsize_darfur + female + village"
    fit = smf.ols(f"peacefactor ~ directlyharmed + {controls}", datasets.load("darfur")).fit()
    t2 = fit.tvalues["directlyharmed"] ** 2
    assert t2 / (t2 + fit.df_resid) == pytest.approx(0.022, abs=0.0005)


def test_close_elections_give_the_published_estimate():
    close_elections = datasets.load("close_elections_lmb").query("0.48 < lagdemvoteshare < 0.52")
    fit = smf.ols("score ~ lagdemocrat", close_elections).fit(cov_type="HC1")
    assert (fit.params.iloc[1], fit.bse.iloc[1]) == pytest.approx((21.28, 1.95), abs=0.005)


def test_district_id_is_one_seat_under_one_map():
    data = datasets.load("close_elections_lmb")
    districts = data.groupby("district_id")
    assert (districts[["state", "district"]].nunique() == 1).all(axis=None)
    assert (districts["year"].max() - districts["year"].min()).max() == 6
    assert data.groupby(["district_id", "year"]).size().value_counts().to_dict() == {
        2: 6446,
        1: 696,
    }


def test_lagscore_comes_from_the_election_that_the_source_calls_previous():
    data = datasets.load("close_elections_lmb")
    terms = data.groupby(["state", "district", "year"], as_index=False).mean(numeric_only=True)
    terms["year"] += 2
    combined = data.merge(terms, "left", ["state", "district", "year"], suffixes=("", "_before"))
    np.testing.assert_allclose(combined["lagscore"], combined["score_before"])
    combined = combined.dropna(subset="lagscore")
    assert len(combined) == 9370
    np.testing.assert_array_equal(combined["lagdemocrat"], combined["democrat_before"])
    np.testing.assert_array_equal(combined["lagdemvoteshare"], combined["demvoteshare_before"])


@pytest.mark.parametrize("function", [datasets.load, datasets.codebook])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NSW", "Did you mean 'nsw'"),
        ("flordia", "Did you mean 'florida'"),
        ("k401k", "Did you mean '401k'"),
        ("zzzz", r"catalog\(\) lists them all"),
        (["nsw"], "is a string .* not list"),
    ],
)
def test_unknown_name(function, name, message):
    with pytest.raises(CausalregError, match=message):
        function(name)


def test_a_set_is_downloaded_once(server):
    for _ in range(2):
        assert datasets.load("toy").to_dict("list") == {"x": [1, 3], "y": [2, 4]}
    assert server.hits == 1


def test_a_damaged_cache_is_replaced(server, tmp_path):
    datasets.load("toy")
    (tmp_path / "cache" / "Toy.csv").write_bytes(b"x,y\n9,9\n")
    assert list(datasets.load("toy")["x"]) == [1, 3]


def test_a_wrong_download_is_refused_and_not_kept(server, tmp_path):
    server.body = b"<html>Please log in</html>"
    with pytest.raises(CausalregError, match=r"wrong SHA-256.*CAUSALREG_DATA"):
        datasets.load("toy")
    assert not list((tmp_path / "cache").iterdir())


def test_an_http_error_says_what_to_do(server):
    server.status = 404
    with pytest.raises(CausalregError, match=r"HTTPError.*save it as Toy\.csv"):
        datasets.load("toy")


def test_offline_the_error_says_what_to_do(offline, monkeypatch):
    monkeypatch.delenv("CAUSALREG_DATA", raising=False)
    with pytest.raises(CausalregError, match=r"https://\S+/PREDICTION/MPs\.csv.*CAUSALREG_DATA"):
        datasets.load("mps")


@pytest.mark.parametrize(("file", "hit_count"), [("Toy.csv", 0), ("other.csv", 1)])
def test_the_local_directory_comes_first(server, monkeypatch, tmp_path, file, hit_count):
    (tmp_path / file).write_bytes(SAMPLE_CSV)
    monkeypatch.setenv("CAUSALREG_DATA", str(tmp_path))
    assert list(datasets.load("toy")["y"]) == [2, 4]
    assert server.hits == hit_count


def test_an_edited_local_file_is_refused_and_left_alone(server, monkeypatch, tmp_path):
    (tmp_path / "Toy.csv").write_bytes(SAMPLE_CSV + b"5,6\n")
    monkeypatch.setenv("CAUSALREG_DATA", str(tmp_path))
    with pytest.raises(CausalregError, match=r"Toy\.csv, found through CAUSALREG_DATA.*Replace"):
        datasets.load("toy")
    assert (tmp_path / "Toy.csv").read_bytes() == SAMPLE_CSV + b"5,6\n"
    assert server.hits == 0
