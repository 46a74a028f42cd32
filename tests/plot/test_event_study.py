"""What `plot.event_study` draws."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import causalreg as cr
from tests.did.panels import FORMULA, make_panel
from tests.support import assert_allclose, assert_raises_error

DATA = make_panel()
DID = cr.estimate_did(FORMULA, DATA)


def draw_event_study(fits, **options):
    """Return the (time, estimate) points, the interval limits and the reference times."""
    ax = cr.plot.event_study(fits, ax=Figure().add_subplot(), **options)
    points, _, (bars,) = ax.containers[0]
    references = [line.get_xydata()[:, 0] for line in ax.lines if line.get_marker() == "x"]
    return points.get_xydata(), np.array(bars.get_segments())[:, :, 1], references[0]


@pytest.mark.parametrize("simultaneous", [False, True])
def test_did_is_drawn_by_event_time(simultaneous):
    points, limits, references = draw_event_study(DID, simultaneous=simultaneous)
    effects = DID.aggregate("event")
    assert_allclose(points.T, [[-5, -4, -3, -2, 0, 1, 2, 3], effects.params])
    assert_allclose(limits, effects.conf_band() if simultaneous else effects.conf_int())
    assert references.tolist() == [-1]


def test_code_for_never_treated_units_is_not_a_reference_time():
    data = DATA.assign(event=np.where(DATA.start < 2050, DATA.year - DATA.start, -1000))
    fit = cr.ols("y ~ i(event, ref=c(-1, -1000)) + panel(id, year) | id + year", data).fit()
    points, limits, references = draw_event_study(fit)
    assert_allclose(points[:, 1], fit.params)
    assert_allclose(limits, fit.conf_int())
    assert references.tolist() == [-1]


def test_dates_are_drawn_on_a_date_axis():
    data = DATA.assign(day=pd.to_datetime(DATA.year.astype(str)), early=(DATA.start == 2003) * 1)
    fit = cr.ols("y ~ i(day, early, ref=as.Date('2002-01-01')) | id + year", data).fit()
    _, _, references = draw_event_study(fit)
    assert references.tolist() == [(pd.Timestamp("2002") - pd.Timestamp("1970")).days]


def test_several_fits_are_side_by_side_and_named():
    fits = [DID, cr.estimate_did(FORMULA, DATA, "imputation")]
    ax = cr.plot.event_study(fits, ax=Figure().add_subplot())
    first, second = (container[0].get_xdata() for container in ax.containers)
    assert (second > first).all()
    assert [text.get_text() for text in ax.get_legend().texts][1] == "Imputation"


@pytest.mark.parametrize(
    ("fit", "message"),
    [(cr.ols("y ~ x", DATA).fit(), "one i\\(\\) term"), (DID.aggregate("cohort"), "'event'")],
    ids=["regression without i()", "cohort effects"],
)
def test_fit_without_event_times_raises(fit, message):
    with assert_raises_error(message):
        cr.plot.event_study(fit)


@pytest.mark.parametrize(("starts", "has_entry"), [((3, 5, 5), True), ((3, 3, 5, 5), False)])
def test_legend_explains_hollow_markers_only_if_drawn(starts, has_entry):
    fit = cr.estimate_did(FORMULA, make_panel(starts))
    legend = cr.plot.event_study(fit, ax=Figure().add_subplot()).get_legend()
    assert ("Hollow: no standard error" in [text.get_text() for text in legend.texts]) == has_entry
