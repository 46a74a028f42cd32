"""One linear regression, stated once and run in causalreg and in each peer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import causalreg as cr
from benchmarks.harness import Case


@dataclass(frozen=True)
class Regression:
    """A job from the formula to the p-values. Each method returns the sorted standard errors.

    Attributes
    ----------
    formula : str
        In the syntax that causalreg and fixest share.
    kind : str or None
        None is the default of causalreg, with the whole summary. The peers then use CR1, so the
        coefficients are compared instead.
    """

    formula: str
    kind: str | None
    cluster: str | None = None
    weights: str | None = None
    compares_coefficients: bool = False

    def select_values(self, coefficients: Any, std_errors: Any) -> np.ndarray:
        return np.sort(coefficients if self.compares_coefficients else std_errors)

    def run_causalreg(self, data: Any) -> np.ndarray:
        formula = self.formula + (f" + cluster({self.cluster})" if self.cluster else "")
        model = cr.wls(formula, data, self.weights) if self.weights else cr.ols(formula, data)
        fit = model.fit(self.kind)
        _ = fit.pvalues if self.kind else str(fit.summary())
        return np.sort(fit.params if self.compares_coefficients else fit.bse)

    def run_statsmodels(self, data: pd.DataFrame) -> np.ndarray:
        import statsmodels.formula.api as smf

        if self.weights:
            model = smf.wls(self.formula, data, weights=data[self.weights])
        else:
            model = smf.ols(self.formula, data)
        if self.kind == "CR1":
            groups = data[self.cluster][model.data.row_labels].factorize()[0]
            fit = model.fit(cov_type="cluster", cov_kwds={"groups": groups})
        else:
            fit = model.fit(cov_type="nonrobust" if self.kind == "classical" else self.kind)
        _ = fit.pvalues
        return self.select_values(fit.params, fit.bse)

    def run_fereg(self, data: Any) -> np.ndarray:
        import fereg

        return self._run_feols(fereg.feols, data)

    def run_pyfixest(self, data: pd.DataFrame) -> np.ndarray:
        import pyfixest

        return self._run_feols(pyfixest.feols, data)

    def _run_feols(self, feols: Callable[..., Any], data: Any) -> np.ndarray:
        vcov = {"CR1": {"CRV1": self.cluster}, "CR3": {"CRV3": self.cluster}, "classical": "iid"}
        options = {"vcov": vcov.get(self.kind, self.kind), "weights": self.weights}
        fit = feols(self.formula, data, copy_data=False, **options)
        fit.pvalue()
        # Their HC2 has the factor n / (n - K), and their CR3 that of CR1 instead of (G - 1) / G.
        coefficients = fit.coef()
        n, k = fit._N, len(coefficients)
        factor = (n - k) / n if self.kind == "HC2" else 1
        if self.kind == "CR3":
            cluster_count = data[self.cluster].nunique()
            factor = (1 - 1 / cluster_count) ** 2 * (n - k) / (n - 1)
        return self.select_values(coefficients, fit.se()) * factor**0.5

    def run_polars_ds(self, data: Any) -> np.ndarray:
        import polars_ds

        outcome, right_side = self.formula.split(" ~ ")
        expression = polars_ds.lin_reg_report(
            *right_side.split(" + "),
            target=outcome,
            add_bias=True,
            null_policy="skip" if data[outcome].null_count() else "raise",
            std_err="se" if self.kind == "classical" else self.kind.lower(),
        )
        report = data.select(expression).to_series().struct.unnest()
        return self.select_values(report[:, 1].to_numpy(), report[:, 2].to_numpy())

    def format_r_calls(self) -> dict[str, str]:
        """Return the R expression for each R peer."""
        vcov = {"CR1": f"~{self.cluster}", "classical": "'iid'", "HC1": "'hetero'"}
        fixest = f"{self.formula}, d, vcov = {vcov.get(self.kind, repr(self.kind))}"
        formula, _, absorbed = self.formula.partition(" | ")
        estimatr = f"{formula}, d, se_type = '{'stata' if self.kind == 'CR1' else self.kind}'"
        if self.weights:
            fixest += f", weights = ~{self.weights}"
            estimatr += f", weights = {self.weights}"
        if self.cluster:
            estimatr += f", clusters = {self.cluster}"
        if absorbed:
            estimatr += f", fixed_effects = ~{absorbed}"
        column = 1 if self.compares_coefficients else 2
        return {
            "fixest": f"sort(fixest::coeftable(fixest::feols({fixest}))[, {column}])",
            "estimatr": f"sort(coef(summary(estimatr::lm_robust({estimatr})))[, {column}])",
        }


def make_regression_case(
    name: str, make_data: Callable[..., Any], job: Regression, peers: str, **options: Any
) -> Case:
    """Return the case of `job` with the `peers` that are named, separated by spaces."""
    peer_job = job
    if job.kind is None:
        job = replace(job, compares_coefficients=True)
        peer_job = replace(job, kind="CR1")
    python_peers = {
        "fereg": peer_job.run_fereg,
        "polars-ds": peer_job.run_polars_ds,
        "pyfixest": peer_job.run_pyfixest,
        "statsmodels": peer_job.run_statsmodels,
    }
    r_peers = peer_job.format_r_calls()
    if job.kind is None:
        options["baselines"] = {"causalreg CR1": peer_job.run_causalreg} if not peers else {}
    if "|" in job.formula:
        options.setdefault("rtol", 1e-4)  # the peers stop their iterations at about 1e-6
    return Case(
        f"{name}, {job.kind or 'default CR2 with summary'}",
        partial(make_data),
        job.run_causalreg,
        {peer: python_peers[peer] for peer in peers.split() if peer not in r_peers},
        {peer: r_peers[peer] for peer in peers.split() if peer in r_peers},
        **options,
    )
