"""Each kind of irregular input, for each design-based function."""

import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalreg as cr
from tests.support import assert_allclose


@cache
def _build_cached_table():
    rng, n = np.random.default_rng(5), 192
    school = np.repeat(np.arange(24), 8)
    data = pd.DataFrame({"id": school, "b": school // 6, "treat": school % 2})
    data["x"], data["r"] = rng.integers(-100, 100, n), rng.permutation(n) - 96
    data["g"], data["w"] = rng.choice(["p", "q", "s"], n), rng.integers(1, 5, n)
    data["z"] = rng.integers(0, 120, n)
    data["took"] = 1 * (rng.random(n) < 0.1 + 0.8 * (data.r >= 0))
    data["y"] = rng.integers(-40, 40, n) + data.x // 5 + 10 * data.treat + 20 * data.took
    data["y1"] = data.y + rng.integers(0, 20, n)
    return data


def make_table():
    return _build_cached_table().copy()


@dataclass(frozen=True)
class Case:
    """A call, the columns that it reads, and the numeric one among them that tests modify."""

    call: Callable
    columns: str
    number: str = "y"


def fit_rd(data, **options):
    return cr.rd("y ~ r + cluster(id)", data, covariates="x + g", **options)


def make_match_case(method):
    return Case(
        lambda data, **k: cr.match("treat ~ x + g + block(b)", data, method, **k),
        "treat x g b",
        "x",
    )


STUDY = "block(b) + cluster(id)"
CASES = {
    "difference_in_means": Case(
        lambda data, weights="w", **k: cr.difference_in_means(
            f"y ~ treat + {STUDY}", data, weights, **k
        ),
        "y treat b id w",
    ),
    "lin": Case(
        lambda data, weights="w", **k: cr.lin(f"y ~ treat + {STUDY}", data, "x + g", weights, **k),
        "y treat b id x g w",
    ),
    "icc": Case(lambda data, **k: cr.icc("y ~ treat + cluster(id)", data, **k), "y treat id"),
    "balance": Case(
        lambda data, weights="w", **k: cr.balance(f"treat ~ x + g + {STUDY}", data, weights, **k),
        "treat x g b id w",
        "x",
    ),
    "mahalanobis": make_match_case("mahalanobis"),
    "propensity": make_match_case("propensity"),
    "cem": make_match_case("cem"),
    "randomize": Case(
        lambda data, **k: cr.randomize(data, 0.5, "b", "id", "x + g", seed=1, **k), "b id x g", "x"
    ),
    "evaluate_design": Case(
        lambda data, **k: cr.evaluate_design(
            f"out ~ treat + x + g + {STUDY}", data, ("y", "y1"), reps=8, seed=1, kinds="CR1", **k
        ),
        "y y1 treat x g b id",
    ),
    "rd": Case(
        lambda data, weights="w", **k: fit_rd(data, treatment="took", weights=weights, **k),
        "y r id took x g w",
    ),
    "rd_placebo": Case(
        lambda data, **k: cr.rd_placebo(fit_rd(data, bandwidth=60), "z", 40, **k), "y r id x g"
    ),
    "rd_density": Case(
        lambda data, **k: cr.rd_density(fit_rd(data, bandwidth=60), **k), "y r id x g", "r"
    ),
    "rd_bandwidths": Case(
        lambda data, **k: cr.rd_bandwidths(fit_rd(data, bandwidth=60), [50], **k), "y r id x g"
    ),
    "local_linear": Case(
        lambda data, weights="w", **k: cr.local_linear(
            "y ~ r + cluster(id)", data, [-20, 30], weights=weights, **k
        ),
        "y r id w",
    ),
    "eiv": Case(
        lambda data, weights="w", **k: cr.eiv(
            "y ~ x + g + cluster(id) | b", data, {"x": 0.9}, weights=weights, **k
        ).fit(),
        "y x g id b w",
    ),
}


def parametrize_cases(*columns, exclude=()):
    """Run a test for the functions that read all these columns."""
    names = [n for n, case in CASES.items() if set(columns) <= set(case.columns.split())]
    return pytest.mark.parametrize("name", [name for name in names if name not in exclude])


def extract_numbers(result):
    if hasattr(result, "matches"):
        return np.append(result.weights, extract_numbers(result.balance()))
    frame = result if isinstance(result, pd.DataFrame) else result.tidy()
    values = frame.drop(columns="block", errors="ignore").select_dtypes("number").to_numpy(float)
    return np.append(values, getattr(result, "pvalue", []))


@cache
def compute_expected(name):
    return extract_numbers(CASES[name].call(make_table()))


def assert_case_matches(name, data, reference=None, rtol=1e-8, **options):
    result = CASES[name].call(data, **options)
    expected = (
        compute_expected(name)
        if reference is None
        else extract_numbers(CASES[name].call(reference))
    )
    assert_allclose(extract_numbers(result), expected, rtol, 1e-10, equal_nan=True)
    return result


def assert_case_raises(name, data, message, **options):
    with pytest.raises(cr.CausalregError, match=message):
        CASES[name].call(data, **options)


def with_invalid_value(data, column, value, row=3):
    return data.assign(**{column: data[column].where(np.arange(len(data)) != row, value)})


def with_converted_dtypes(data, number, text):
    return data.astype({column: text if column == "g" else number for column in data})


SAME_DATA = {
    "int8": lambda data: with_converted_dtypes(data, "int8", "category"),
    "float32": lambda data: with_converted_dtypes(data, "float32", object),
    "nullable": lambda data: with_converted_dtypes(data, "Int64", "string"),
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda data: data.astype(object),
    "bool": lambda data: data.astype({"treat": bool, "took": "boolean"}),
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
    "dates as groups": lambda data: data.assign(
        id=pd.to_datetime(data.id, unit="D"), b=pd.to_datetime(data.b, unit="D")
    ),
    "unused levels": lambda data: data.assign(
        g=pd.Categorical(data.g, list("apqrs")),
        **{c: pd.Categorical(data[c], range(-1, 30)) for c in ("treat", "took", "b", "id")},
    ),
    "repeated labels": lambda data: data.set_axis(np.arange(len(data))[::-1] // 3),
    "two-level index": lambda data: data.set_index(["g", "b"], drop=False),
}


@parametrize_cases()
@pytest.mark.parametrize("kind", SAME_DATA)
def test_result_is_independent_of_storage_type(name, kind):
    assert_case_matches(name, SAME_DATA[kind](make_table()))


@parametrize_cases(exclude=["randomize"])
def test_a_missing_value_drops_its_row_and_is_reported(name):
    data = incomplete = make_table()
    columns = CASES[name].columns.split()
    if name == "balance":  # each covariate is compared on its own available rows
        columns = [column for column in columns if column not in ("x", "g")]
    rows = 9 * np.arange(len(columns))
    for row, column in zip(rows, columns):
        incomplete = with_invalid_value(incomplete, column, np.nan, row)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = assert_case_matches(name, incomplete, data.drop(rows))
    sources = [result, getattr(result, "attrs", ""), *(warning.message for warning in caught)]
    output = " ".join(" ".join(map(str, sources)).split())
    assert f"{len(rows)} rows with missing values" in output
    assert all(f"{column}: 1" in output for column in columns)


@pytest.mark.parametrize("column", CASES["randomize"].columns.split())
def test_randomize_raises_for_a_missing_value(column):
    assert_case_raises(
        "randomize",
        with_invalid_value(make_table(), column, np.nan),
        f"missing values \\({column}: 1",
    )


@parametrize_cases()
def test_each_faulty_column_is_named(name):
    data, number = make_table(), CASES[name].number
    for column in CASES[name].columns.split():
        assert_case_raises(
            name, data.rename(columns={column: column.upper()}), f"mean '{column.upper()}'"
        )
        assert_case_raises(
            name, pd.concat([data, data[column]], axis=1), f"duplicate columns called '{column}'"
        )
        assert_case_raises(name, data.assign(**{column: np.nan}), f"{column}: 192")
        if column != "g":
            assert_case_raises(
                name,
                with_invalid_value(data.astype({column: float}), column, np.inf),
                f"'{column}' is inf",
            )
    assert_case_raises(
        name, with_invalid_value(data.astype({number: str}), number, "n/a"), f"'{number}'.*'n/a'"
    )
    assert_case_raises(
        name, data.assign(**{number: pd.to_datetime(data[number], unit="D")}), "holds dates"
    )
    assert_case_raises(name, data.iloc[:0], "Too few rows")


@parametrize_cases("g")
def test_single_level_raises(name):
    assert_case_raises(name, make_table().assign(g="p"), "'g' has only one level")


@parametrize_cases("g")
def test_levels_that_differ_in_case_warn(name):
    data = make_table()
    with pytest.warns(cr.CausalregWarning, match="letter case"):
        CASES[name].call(data.assign(g=data.g.replace("s", "P")))


@parametrize_cases("w")
def test_weights_are_aligned_and_scale_invariant(name):
    data = make_table()
    assert_case_matches(name, data, weights=data.w[::-1])
    assert_case_matches(name, data, weights=data.w.to_numpy() * 1e-9)


@parametrize_cases("w")
def test_invalid_weights_raise(name):
    data = make_table()
    assert_case_raises(name, data.set_axis(data.b), "Cannot align", weights=data.w)
    assert_case_raises(name, with_invalid_value(data, "w", -1), "'w' are negative")


@parametrize_cases("w")
def test_zero_weights_drop_their_rows(name):
    data = make_table()
    result = assert_case_matches(name, data.assign(w=data.w * (data.id != 4)), data[data.id != 4])
    assert "8 rows with zero weight" in str(result)


def extract_invariant_numbers(result):
    """The numbers that a covariate's origin and scale cannot move."""
    if hasattr(result, "matches"):
        return np.append(result.weights, result.balance().differences)
    if hasattr(result, "differences"):
        return np.append(result.differences, result.pvalue)
    return result.tvalues if isinstance(result, cr.Results) else extract_numbers(result)


# As in rdrobust, a fuzzy design's bandwidth depends on the levels of the variables.
FIXED = {"rd": {"bandwidth": 60}}


@parametrize_cases("x")
def test_large_offsets_and_extreme_scales(name):
    data, call = make_table(), partial(CASES[name].call, **FIXED.get(name, {}))
    expected, shifted = (
        extract_invariant_numbers(call(data)),
        data.assign(id=data.id + 2**60, b=data.b + 2**60),
    )
    for x in (data.x + 1e9, data.x * 2.0**-30, data.x * 1e9):
        assert_allclose(extract_invariant_numbers(call(shifted.assign(x=x))), expected, 1e-6, 1e-9)


@parametrize_cases("y", exclude=["rd_density"])
def test_a_constant_outcome_is_reported(name):
    exception_types = (cr.CausalregWarning, cr.CausalregError)  # warnings are raised in these tests
    with pytest.raises(exception_types, match=r"constant|perfect|no residual|no noise"):
        CASES[name].call(make_table().assign(y=0.1, y1=0.1))


WITH_COVARIATES = {
    "lin": lambda data, terms: cr.lin("y ~ treat", data, terms).tidy().iloc[:2],
    "rd": lambda data, terms: cr.rd("y ~ r", data, covariates=terms).tidy(),
    "randomize": lambda data, terms: cr.randomize(data, pair_on=terms, seed=1),
    "balance": lambda data, terms: pd.DataFrame([cr.balance(f"treat ~ {terms}", data).pvalue]),
    "match": lambda data, terms: cr.match(f"treat ~ {terms}", data, replace=True).matches,
    "evaluate_design": lambda data, terms: cr.evaluate_design(
        f"y ~ treat + {terms}", data, ("y", "y1"), reps=8, seed=1
    ),
    "eiv": lambda data, terms: cr.eiv(f"y ~ w + {terms}", data, {"w": 0.9}).fit().tidy().iloc[1:2],
}


@pytest.mark.parametrize("name", WITH_COVARIATES)
@pytest.mark.filterwarnings("ignore:Dropped.*'end")
def test_collinear_covariate_does_not_change_the_result(name):
    data = make_table().eval("start = 1.7e9 + 1000.1 * x").eval("end = start + 7.3 * z")
    call = WITH_COVARIATES[name]
    assert_allclose(
        extract_numbers(call(data, "start + z + end")),
        extract_numbers(call(data, "start + z")),
        1e-6,
    )


@pytest.mark.parametrize("name", ["lin", "rd", "randomize"])
def test_a_listed_name_is_a_column_and_never_code(name):
    data, call, code_like_name = make_table(), WITH_COVARIATES[name], "w` + log(`w"
    for terms in ([code_like_name], pd.Index([code_like_name]), code_like_name):
        assert_allclose(
            extract_numbers(call(data.assign(**{code_like_name: data.x}), terms)),
            extract_numbers(call(data, "x")),
        )
    for terms, message in ((["log(w)"], "no column"), ("x + cluster(id)", "only covariates")):
        with pytest.raises(cr.CausalregError, match=message):
            call(data, terms)


@parametrize_cases("id")
def test_one_cluster_raises(name):
    assert_case_raises(name, make_table().assign(id=1, b=1), "one cluster|varies inside 1 cluster")


@parametrize_cases()
def test_result_is_independent_of_later_writes_and_pickling(name):
    data = make_table()
    result = CASES[name].call(data)
    pd.testing.assert_frame_equal(data, make_table())
    data.iloc[:] = data.iloc[::-1].to_numpy()
    for each in (result, pickle.loads(pickle.dumps(result))):
        assert_allclose(extract_numbers(each), compute_expected(name), equal_nan=True)


@parametrize_cases()
def test_unknown_keyword_raises(name):
    with pytest.raises(TypeError, match="colour"):
        CASES[name].call(make_table(), colour=1)
