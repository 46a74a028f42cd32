"""The scalar validators."""

import numpy as np
import pytest

from causalreg import CausalregError
from causalreg._utils.validation import (
    check_boolean,
    check_choice,
    check_fraction,
    check_integer,
    check_number,
)


@pytest.mark.parametrize("value", [10_000, 1e4, np.int32(10_000)])
def test_integer_is_returned_as_int(value):
    result = check_integer(value, "reps", minimum=1)
    assert type(result) is int
    assert result == 10_000


@pytest.mark.parametrize("value", [0, 21, 1.5, True, "3", None, np.nan, np.inf, 10**400])
def test_invalid_integer_raises(value):
    with pytest.raises(CausalregError, match="lags must be an integer from 1 to 20; it is"):
        check_integer(value, "lags", minimum=1, maximum=20)


def test_inclusive_bound_is_accepted():
    assert check_number(1, "reliability", above=0, maximum=1) == 1.0


@pytest.mark.parametrize("value", [0, 1.01, np.nan, True, "0.5"])
def test_invalid_number_raises(value):
    with pytest.raises(CausalregError, match="finite number that is above 0 and at most 1; it is"):
        check_number(value, "reliability", above=0, maximum=1)


@pytest.mark.parametrize("value", [0, 1, 95, None])
def test_invalid_fraction_raises(value):
    with pytest.raises(CausalregError, match=f"alpha must be .* between 0 and 1.*it is {value}"):
        check_fraction(value, "alpha")


def test_truthy_string_is_not_a_boolean():
    with pytest.raises(CausalregError, match="replace must be True or False; it is 'no'"):
        check_boolean("no", "replace")


def test_choice_ignores_letter_case():
    assert check_choice("Webb", "distribution", ("rademacher", "webb")) == "webb"


def test_invalid_choice_lists_the_choices():
    with pytest.raises(CausalregError, match=r"show must be one of 'estimate', 't'; it is \['t'\]"):
        check_choice(["t"], "show", ("estimate", "t"))
