from matplotlib.figure import Figure

import causalreg as cr
from tests.support import assert_allclose, assert_raises_error


def test_it_draws_the_differences_before_and_after(trial):
    result, ax = cr.match("treat ~ x1 + g", trial, "cem"), Figure().subplots()
    assert cr.plot.balance(result, ax=ax) is ax
    differences = result.balance().differences
    assert_allclose([line.get_xdata() for line in ax.lines[-2:]], differences.T)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(differences.index)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["before", "after"]


def test_an_infinite_difference_is_marked(trial):
    ax = cr.plot.balance(cr.balance("treat ~ x1 + I(2 * treat)", trial), ax=Figure().subplots())
    assert "no finite value" in ax.texts[0].get_text()


def test_other_objects_are_refused(trial):
    with assert_raises_error("balance"):
        cr.plot.balance(trial)
