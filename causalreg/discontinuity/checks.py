"""Refits of a discontinuity: placebo outcomes, false cutoffs and other bandwidths."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from causalreg._utils.validation import check_choice
from causalreg._utils.warning import emit_warning
from causalreg.discontinuity.anderson_rubin import ANDERSON_RUBIN_NOTE
from causalreg.discontinuity.data import RDData
from causalreg.discontinuity.estimator import (
    ROW_NAMES,
    RDEstimates,
    RDOptions,
    estimate_discontinuity,
    format_bandwidth,
    require_rd,
)
from causalreg.discontinuity.options import read_numbers
from causalreg.exceptions import CausalregError
from causalreg.inputs import ColumnLike, DropReason
from causalreg.results import Estimates
from causalreg.tables import Table

_MULTIPLES = (0.5, 0.75, 1, 1.5, 2)
_PER_FIT_HEADER_FIELDS = ("Bandwidth", "Effective n", "First stage")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RDChecks(Estimates):
    """One row from each of several refits. Covariances between rows are not estimated."""

    refits: tuple[RDEstimates, ...]

    @property
    def fits(self) -> dict[str, RDEstimates]:
        """Each row's whole fit."""
        return dict(zip(self.names, self.refits))

    @property
    def bandwidths(self) -> pd.Series:
        """Each row's bandwidth."""
        return pd.Series([fit.bandwidth for fit in self.refits], self._index)

    def summary(self, alpha: float = 0.05) -> Table:
        """Return a table of the estimates, each with its bandwidth and its effective n."""
        table = super().summary(alpha)
        extra_columns = [("Bandwidth", "Effective n")]
        extra_columns += [
            (format_bandwidth(fit.bandwidth), f"{sum(fit.effective_nobs):,}") for fit in self.refits
        ]
        header, *body = (
            (*row, *extra) for row, extra in zip((table.header, *table.body), extra_columns)
        )
        return Table(header, tuple(body), table.title, table.facts, table.notes)


def rd_placebo(
    fit: RDEstimates,
    outcomes: ColumnLike | Sequence[ColumnLike] = (),
    cutoffs: float | Sequence[float] = (),
    *,
    row: Literal["robust", "conventional"] = "robust",
) -> RDChecks:
    """Look for jumps where there should be none.

    Each refit is sharp, and keeps the fit's kernel, degree, covariates, weights and covariance
    kind. It chooses its own bandwidth, unless the fit's was given.

    Parameters
    ----------
    fit : RDEstimates
        The result of `rd`.
    outcomes : str, Series or list of them
        Columns that the treatment cannot affect, such as the outcome before treatment. One that
        is a covariate is not adjusted for in its own test.
    cutoffs : float or list of float
        False cutoffs. Each uses only the rows on its side of the true one. With no outcomes and
        no cutoffs, the median of each side is tried.
    row : {"robust", "conventional"}
        Which row of each refit is reported.

    Returns
    -------
    RDChecks
    """
    require_rd(fit, "rd_placebo")
    rd_data, options = fit.rd_data, fit.options
    sample = rd_data.design.sample
    outcomes = () if outcomes is None else outcomes
    cutoffs = () if cutoffs is None else cutoffs
    is_sequence = isinstance(outcomes, list | tuple | set | pd.Index) or (
        isinstance(outcomes, np.ndarray) and outcomes.dtype.kind in "OU"
    )
    refits = []
    for source in outcomes if is_sequence else [outcomes]:
        column = sample.frame.get_column(source, "outcomes")
        refits.append((column.name, rd_data.to_sharp_design(sample, column), options))
    true_cutoff = rd_data.snap_cutoff(options.cutoff)
    false_cutoffs = read_numbers(cutoffs, "cutoffs").tolist()
    treated = rd_data.x >= true_cutoff
    if not false_cutoffs and not refits:
        false_cutoffs = [float(np.median(rd_data.x[side])) for side in (~treated, treated)]
    for cutoff in false_cutoffs:
        if rd_data.snap_cutoff(cutoff) == true_cutoff:
            raise CausalregError(f"{cutoff:.12g} is the true cutoff. Give values on either side.")
        side = sample.drop_rows(treated != (cutoff > options.cutoff), DropReason.ACROSS_CUTOFF)
        refits.append(
            (
                f"cutoff {cutoff:.12g}",
                rd_data.to_sharp_design(side),
                replace(options, cutoff=cutoff),
            )
        )
    note = "A clear jump in any row casts doubt on the design."
    return _run_refits(fit, refits, row, "Placebo tests", note)


def rd_bandwidths(
    fit: RDEstimates,
    bandwidths: Sequence[float] | None = None,
    *,
    multiples: Sequence[float] | None = None,
    row: Literal["robust", "conventional"] = "robust",
) -> RDChecks:
    """Refit a discontinuity at other bandwidths.

    Parameters
    ----------
    fit : RDEstimates
        The result of `rd`.
    bandwidths : list of float, optional
        Each is passed to `rd` as it stands, so it serves for the bias too.
    multiples : list of float, optional
        Instead, factors for both of the fit's bandwidths. The default is 0.5, 0.75, 1, 1.5 and 2.
    row : {"robust", "conventional"}
        Which row of each refit is reported.

    Returns
    -------
    RDChecks
    """
    require_rd(fit, "rd_bandwidths")
    if bandwidths is not None and multiples is not None:
        raise CausalregError("Give bandwidths or multiples, not both.")
    if bandwidths is not None:
        values = read_numbers(bandwidths, "bandwidths", positive=True).tolist()
        widths = [(f"bandwidth {width:.12g}", [width] * 4) for width in values]
    else:
        fitted_bandwidths = np.concatenate(
            [np.broadcast_to(w, 2) for w in (fit.bandwidth, fit.bias_bandwidth)]
        )
        factors = read_numbers(_MULTIPLES if multiples is None else multiples, "multiples", True)
        widths = [
            (f"bandwidth x {factor:.12g}", (factor * fitted_bandwidths).tolist())
            for factor in factors
        ]
    refits = [
        (
            name,
            fit.rd_data,
            replace(fit.options, bandwidth=(w[0], w[1]), bias_bandwidth=(w[2], w[3])),
        )
        for name, w in widths
    ]
    note = "Wider bandwidths give smaller standard errors, and more bias."
    return _run_refits(fit, refits, row, "Sensitivity to the bandwidth", note)


def _run_refits(
    fit: RDEstimates,
    refits: Iterable[tuple[str, RDData, RDOptions]],
    row: Any,
    title: str,
    note: str,
) -> RDChecks:
    row = check_choice(row, "row", ROW_NAMES)
    fits = {}
    row_index = ROW_NAMES.index(row)
    notes = [f"Each row is the {row} estimate of its own fit; see .fits for its sample.", note]
    for name, rd_data, options in refits:
        if name in fits:
            raise CausalregError(f"{name!r} is asked for twice. Remove or rename one.")
        try:
            fits[name], warnings = estimate_discontinuity(rd_data, options)
        except CausalregError as error:
            raise CausalregError(f"For {name}: {error}") from None
        for warning in warnings:
            notes.append(f"For {name}: {warning}")
            emit_warning(notes[-1])
    if not fits:
        raise CausalregError("There is nothing to refit. Give at least one value.")
    vcov = np.full((len(fits), len(fits)), np.nan)
    np.fill_diagonal(vcov, [refit.vcov[row_index, row_index] for refit in fits.values()])
    header_fields = tuple(
        field for field in fit.about.header_fields if field[0] not in _PER_FIT_HEADER_FIELDS
    )
    tests = {
        index: refit.inverted_tests[row_index]
        for index, refit in enumerate(fits.values())
        if refit.inverted_tests
    }
    if tests:
        notes.append(
            f"For {', '.join(list(fits)[index] for index in tests)}: {ANDERSON_RUBIN_NOTE}"
        )
    return RDChecks(
        tuple(fits),
        np.array([refit.values[row_index] for refit in fits.values()]),
        vcov,
        np.array([refit.df[row_index] for refit in fits.values()]),
        fit.nobs,
        replace(
            fit.about,
            title=title,
            header_fields=header_fields,
            table_statistics=(),
            notes=tuple(notes),
        ),
        inverted_tests=tests,
        refits=tuple(fits.values()),
    )
