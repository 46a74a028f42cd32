"""Each estimator supports exactly the capabilities that it declares.

Run this module to rewrite the table of capabilities in docs/limits.md.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import causalreg as cr
from causalreg.engine import Capability, CapabilitySet, build_problem, solve_least_squares
from causalreg.models import capabilities
from tests.support import assert_raises_error

LIMITS_PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
TABLE_PATTERN = re.compile(r"^\| Estimator \| Not available \|\n(?:\|.*\n)+", re.M)
FUNCTIONS = {
    Capability.WILD_BOOTSTRAP: lambda fit: cr.wild_bootstrap(fit, "treat", reps=19, seed=0),
    Capability.RANDOMIZATION_TEST: lambda fit: cr.randomization_test(fit, "treat", reps=19, seed=0),
    Capability.RESIDUAL_DIAGNOSTICS: cr.diagnostics,
    Capability.VIF: cr.vif,
    Capability.SENSITIVITY: lambda fit: cr.sensitivity(fit, "treat"),
    Capability.INFLUENCE: lambda fit: fit.get_influence(),
    Capability.PREDICTION_INTERVALS: lambda fit: fit.get_prediction(),
}


class UndeclaredModel(cr.Model):
    def solve(self):
        return solve_least_squares(build_problem(self.design)), self.build_metadata()


FORMULA = "y ~ treat + x1"
MODELS = {
    "undeclared": lambda data: UndeclaredModel(cr.ols(FORMULA, data).design),
    "gls": lambda data: cr.gls(FORMULA, data, "w"),
    "fgls": lambda data: cr.fgls(FORMULA, data, cr.omega.Groupwise("g")),
    "correlated": lambda data: cr.fgls(FORMULA, data, cr.omega.Exchangeable("id")),
    "iv": lambda data: cr.iv("y ~ x1 + [treat ~ z]", data.assign(z=9 * data.treat + data.z1)),
    "liml": lambda data: cr.iv(
        "y ~ x1 + [treat ~ z + z2]", data.assign(z=9 * data.treat + data.z1), method="liml"
    ),
    "poisson": lambda data: cr.poisson("x2 ~ treat + x1", data),
    "eiv": lambda data: cr.eiv(FORMULA, data, {"x1": 0.9}),
}


def format_capability_table():
    lines = ["| Estimator | Not available |", "|---|---|"]
    for declared in vars(capabilities).values():
        if isinstance(declared, CapabilitySet):
            names = [member.value for member in Capability if member not in declared]
            names = [name if " " in name else f"`{name}`" for name in names]
            if names:
                lines.append(f"| {declared.estimator} | {', '.join(names)} |")
    return "\n".join(lines) + "\n"


def test_manual_table_is_current():
    assert TABLE_PATTERN.search(LIMITS_PAGE.read_text("utf-8"))[0] == format_capability_table()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("capability", FUNCTIONS, ids=lambda capability: capability.value)
def test_function_runs_only_if_declared(trial, model, capability):
    fit = MODELS[model](trial).fit()
    if capability in fit.solution.capabilities:
        assert FUNCTIONS[capability](fit) is not None
    else:
        with assert_raises_error(f"{capability.value} is not available after"):
            FUNCTIONS[capability](fit)


def test_undeclared_estimator_has_no_likelihood(trial):
    assert np.isnan(MODELS["undeclared"](trial).fit().llf)


def test_subclass_of_kind_does_not_inherit_closed_form():
    class Modified(cr.cov.HC1):
        pass

    assert Modified().sandwich_form is None
    assert not Modified().supports_bread
    assert Modified().dependence == "none"


if __name__ == "__main__":
    page = TABLE_PATTERN.sub(lambda _: format_capability_table(), LIMITS_PAGE.read_text("utf-8"))
    LIMITS_PAGE.write_text(page, "utf-8")
