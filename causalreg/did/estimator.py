"""The `estimate_did` function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from causalreg._utils.messages import format_count
from causalreg._utils.validation import check_choice, check_integer
from causalreg.did.linearization import CellEstimator
from causalreg.did.long_differences import LongDifferences
from causalreg.did.panel import Cell, StaggeredPanel
from causalreg.did.preparation import PanelRows, build_panel, read_panel_rows
from causalreg.did.results import CellAverager, DidResults
from causalreg.did.two_way import Imputation, SunAbraham
from causalreg.exceptions import CausalregError
from causalreg.formula.contrasts import format_levels
from causalreg.inputs import ColumnLike
from causalreg.inputs.time_index import compute_period_index
from causalreg.results import ResultMetadata

_METHODS: dict[str, tuple[str, Callable[[StaggeredPanel], CellEstimator]]] = {
    "callaway-santanna": ("Callaway–Sant'Anna", LongDifferences),
    "imputation": ("Imputation", Imputation),
    "sun-abraham": ("Sun–Abraham", SunAbraham),
}
_MAX_LISTED_COHORTS = 12


def estimate_did(
    formula: str,
    data: Any,
    method: str = "callaway-santanna",
    control: str = "not-yet-treated",
    covariates: str | Sequence[str] | None = None,
    weights: ColumnLike = None,
    anticipation: int = 0,
    cov_type: str | None = None,
    *,
    subset: ColumnLike = None,
) -> DidResults:
    """Estimate the effect of a treatment that units adopt at different times.

    Parameters
    ----------
    formula : str
        ``"y ~ treat + panel(id, year)"``, where `treat` is 0 until adoption and 1 from then on.
        Add ``cluster(state)`` for clusters that hold several units.
    data : DataFrame
        A pandas, Polars or PyArrow table with a row for each unit and period. It may have gaps.
    method : {"callaway-santanna", "imputation", "sun-abraham"}
    control : {"not-yet-treated", "never-treated"}
        The units that show the untreated trend. Sun–Abraham always uses one fixed group: the units
        never treated or, without any, the last cohort.
    covariates : str or list of str, optional
        Terms such as ``"x1 + log(x2)"``, or column names. Callaway–Sant'Anna adjusts for their
        base-period values, doubly robustly. The other methods take them as time-varying regressors.
    weights : str, Series or array, optional
        Sampling or population weights.
    anticipation : int
        The number of periods before adoption in which the treatment may already have an effect.
    cov_type : {None, "asymptotic"}
        The default is bias-reduced, with Satterthwaite df, and holds its size with few treated
        units. "asymptotic" gives the standard errors of the method's paper, and normal tests.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use. Cohorts are found from all rows.

    Returns
    -------
    DidResults
        One row, ``ATT``: the average effect on the treated observations. See its `aggregate` and
        `test_pretrends`.
    """
    method = check_choice(method, "method", _METHODS)
    control = check_choice(control, "control", ("not-yet-treated", "never-treated"))
    anticipation = check_integer(anticipation, "anticipation", maximum=10**9)
    if cov_type is not None:
        check_choice(cov_type, "cov_type", ("asymptotic",))
    title, create_estimator = _METHODS[method]
    rows = read_panel_rows(formula, data, covariates, weights, subset)
    panel, dropped = build_panel(
        rows,
        anticipation,
        control="never-treated" if create_estimator is SunAbraham else control,
        allows_last_cohort=control == "not-yet-treated",
    )
    averager = CellAverager(panel, create_estimator(panel), is_asymptotic=cov_type is not None)
    cells = averager.find_cells(is_treated=True)
    if not cells:
        raise CausalregError(
            "No treated row has both its unit's base period and a control. If units have gaps "
            "just before adoption, use method='imputation'."
        )
    if unused_count := _count_unused_rows(averager, cells):
        dropped.append(
            f"{format_count(unused_count, 'treated row')} with no base period or control"
        )
    nobs = panel.weights.size if panel.is_uniform else int(np.count_nonzero(panel.weights))
    metadata = _build_metadata(rows, panel, title, dropped, averager.is_asymptotic)
    return DidResults.from_cells(averager, cells, nobs - unused_count, metadata)


def _count_unused_rows(averager: CellAverager, cells: Sequence[Cell]) -> int:
    """Count the treated rows that are in none of `cells`."""
    panel = averager.panel
    treated_count = sum(
        np.count_nonzero(panel.weights[panel.period_times >= time, panel.get_units(cohort)])
        for cohort, time in enumerate(panel.adoption_times)
    )
    return int(treated_count - sum(cell.row_count for cell in cells))


def _build_metadata(
    rows: PanelRows, panel: StaggeredPanel, title: str, dropped: list[str], is_asymptotic: bool
) -> ResultMetadata:
    design, unit_count = rows.design, panel.outcomes.shape[1]
    sizes = np.diff(panel.cohort_bounds)
    cohorts = [
        f"{name} ({size:,})" for name, size in zip(format_levels(panel.cohort_labels), sizes)
    ]
    if len(cohorts) > _MAX_LISTED_COHORTS:
        cohorts[_MAX_LISTED_COHORTS - 1 : -1] = [f"{len(cohorts) - _MAX_LISTED_COHORTS} others"]
    has_never_treated = (rows.start_periods[rows.units.sizes > 0] == rows.periods.count).any()
    group = "never treated" if has_never_treated else "last cohort"
    size = f"{group}: {format_count(unit_count - sizes.sum(), 'unit')}"
    control = "not yet treated" if panel.uses_future_cohorts else group
    has_time_gaps = (np.diff(panel.period_times) > 1).any()
    header_fields = (
        ("Controls", f"{control} ({size})" if panel.uses_future_cohorts else size),
        ("Cohorts (units)", ", ".join(cohorts)),
        ("One period", compute_period_index(rows.periods)[1] if has_time_gaps else ""),
        ("Anticipation", format_count(panel.anticipation, "period") if panel.anticipation else ""),
        ("Covariates", ", ".join(dict.fromkeys(label.term for label in panel.covariate_labels))),
    )
    clusters = (rows.units.name, unit_count)
    if panel.cluster_codes is not None:
        clusters = (design.clusters[0].name, len(np.unique(panel.cluster_codes)))
    return ResultMetadata(
        title=title,
        formula=" ".join(design.spec.text.split()),
        outcome=design.outcome,
        covariance="asymptotic" if is_asymptotic else "bias-reduced",
        clusters=(clusters,),
        absorbed=((rows.units.name, unit_count), (rows.periods.name, len(panel.period_times))),
        dropped=(*design.sample.dropped, *dropped),
        header_fields=header_fields,
        table_statistics=(("Control group", control.capitalize()),),
        weights=design.builder.weights.name if design.builder.weights else "",
    )
