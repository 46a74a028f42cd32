"""How the covariates differ between arms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from causalreg._utils.messages import format_count
from causalreg.exceptions import CausalregError, UnavailableTestError
from causalreg.experiments.arm_shares import align_shares, run_share_test
from causalreg.experiments.balance_table import (
    Balance,
    CovariateSummary,
    build_balance_table,
    label_arms,
)
from causalreg.experiments.cells import centre_within_cells
from causalreg.experiments.covariate_totals import (
    Assignment,
    CovariateTotals,
    compute_covariate_totals,
)
from causalreg.experiments.covariates import (
    build_balance_columns,
    build_covariate_design,
    parse_covariates,
)
from causalreg.experiments.treatment import read_arms, read_treatment
from causalreg.formula import Design
from causalreg.formula.design import DesignBuilder, select_complete_rows
from causalreg.formula.syntax import Node
from causalreg.inputs import Array, ColumnLike, Sample
from causalreg.reporting.cells import NOT_AVAILABLE, P_VALUE
from causalreg.reporting.rounding import check_digits
from causalreg.reporting.terms import Labels
from causalreg.results import JointTest
from causalreg.tables import Paragraph, format_fixed, join_cells, read_notes


class _CovariateGroup(NamedTuple):
    """Covariate columns, as the rows of `x`, on the rows of the table that `mask` selects."""

    names: Sequence[str]
    x: Array
    mask: Array


def balance(
    formula: str,
    data: Any,
    weights: ColumnLike = None,
    *,
    shares: Any = None,
    subset: ColumnLike = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    title: str | None = "Covariate balance",
    label: str | None = None,
    notes: Any = None,
) -> Balance:
    """Compare the covariates of the arms.

    Parameters
    ----------
    formula : str
        Such as ``"treat ~ x1 + x2 + block(b) + cluster(id)"``. With blocks, an arm's mean is the
        average of its means in each block, weighted by the size of the block. If the treatment
        varies within clusters, the tests are cluster-robust.
    data : DataFrame
        A pandas, Polars or PyArrow table. Each covariate uses the rows in which it is present.
        The joint test uses the rows that have all of them.
    weights : str, Series or array, optional
        Weights for the means and the tests. The standard deviations are not weighted.
    shares : float, list, dict or "equal", optional
        The planned share treated, or that of each arm. The numbers of rows in the arms, or of
        clusters if those were assigned, are tested against them. ``"treat ~ 1"`` tests only this.
    subset : Series, array or str, optional
        A Boolean mask of the rows to use, or the name of one. Lags still read the other rows.
    labels, digits, title, label, notes
        As for `table`. An arm is labelled as its coefficient is: ``{"arm[cash]": "Cash"}``.

    Returns
    -------
    Balance
        A `Table` with `means`, `differences` from the control arm, each covariate's `pvalues`, a
        joint `test`, a `share_test` and `tidy()`.
    """
    label_map = Labels(labels)
    digits = check_digits(digits)
    builder, sample = parse_covariates(formula, data, weights, "balance", subset, shares is None)
    assert builder.spec.outcome is not None
    design, groups = _read_columns(builder, sample)
    assignment = _read_assignment(design, builder.spec.outcome)

    summaries: list[CovariateSummary] = []
    totals = None
    for group in groups:
        x, rows = _select_rows(group, group.mask, assignment)
        group_summaries, totals = _summarize_columns(group.names, x, rows)
        summaries += group_summaries
    joint_row_count = len(assignment.arms)
    if len(groups) > 1 or not all(group.mask.all() for group in groups):
        is_complete = np.logical_and.reduce([group.mask for group in groups])
        selections = [_select_rows(group, is_complete, assignment) for group in groups]
        x, rows = np.vstack([x for x, _ in selections]), selections[0][1]
        joint_row_count = x.shape[1]
        totals = compute_covariate_totals(x, rows) if joint_row_count else None
    test = _test_columns(totals, range(len(summaries)))

    sentences = [
        *_describe_design(design, assignment, summaries, label_map),
        _describe_joint_test(
            test, joint_row_count if joint_row_count < len(assignment.arms) else None
        ),
    ]
    if not summaries:
        sentences = [f"Left out: {reason}." for reason in design.sample.dropped]
    share_test = None
    if shares is not None:
        share_test, sentence = _test_shares(shares, assignment)
        sentences.append(sentence)
    return build_balance_table(
        summaries,
        assignment,
        test if isinstance(test, JointTest) else None,
        label_map,
        digits,
        share_test=share_test,
        title=title or "",
        label=label or "",
        notes=read_notes([Paragraph.from_sentences(sentences)], notes),
    )


def _read_columns(builder: DesignBuilder, sample: Sample) -> tuple[Design, list[_CovariateGroup]]:
    """Return a design on the rows that have an arm, and the covariates on their own rows."""
    spec = builder.spec
    base_spec = replace(spec, terms=())
    sample = select_complete_rows(base_spec.variables, builder.scope, sample, builder.weights)
    if len(select_complete_rows(spec.variables, builder.scope, sample, builder.weights)) == len(
        sample
    ):
        design = build_covariate_design(builder, sample)
        if not spec.terms:
            return design, []
        return design, [
            _CovariateGroup(*build_balance_columns(design), np.ones(len(design.sample), bool))
        ]
    design = build_covariate_design(replace(builder, spec=base_spec), sample)
    groups = []
    for term in spec.terms:
        term_builder = replace(builder, spec=replace(spec, terms=(term,)))
        term_design = build_covariate_design(term_builder, design.sample)
        mask = np.ones(len(design.sample), bool)
        if len(term_design.sample) < len(design.sample):
            is_used = np.zeros(len(sample.frame), bool)
            is_used[term_design.sample.rows] = True
            mask = is_used if design.sample.rows is None else is_used[design.sample.rows]
        groups.append(_CovariateGroup(*build_balance_columns(term_design), mask))
    return design, groups


def _read_assignment(design: Design, node: Node) -> Assignment:
    """Read the arms, and find whether whole clusters or single rows were assigned."""
    clusters = next(iter(design.clusters), None)
    if clusters is not None and clusters.count < 2:
        raise CausalregError(
            f"{clusters.name!r} has only one cluster, and a clustered test needs several. Remove "
            "cluster(), or cluster on smaller groups."
        )
    is_by_cluster = True
    if len(design.clusters) == 1 and not design.clusters[0].is_nested_in(
        read_arms(design, node)[0]
    ):
        is_by_cluster = False
        design = replace(
            design, builder=replace(design.builder, spec=replace(design.spec, clusters=()))
        )
    treatment = read_treatment(design, node)
    treatment.check_blocks_have_all_arms()
    return Assignment(
        arms=treatment.arms,
        blocks=treatment.blocks,
        clusters=clusters,
        weights=design.weights,
        is_by_cluster=is_by_cluster and clusters is not None,
    )


def _select_rows(
    group: _CovariateGroup, mask: Array, assignment: Assignment
) -> tuple[Array, Assignment]:
    """Restrict `group` to the rows in `mask` whose block still has every arm."""
    if mask.all():
        return group.x, assignment
    mask = assignment.exclude_incomplete_blocks(mask)
    return group.x[:, mask[group.mask]], assignment.select_rows(mask)


def _summarize_columns(
    names: Sequence[str], x: Array, assignment: Assignment
) -> tuple[list[CovariateSummary], CovariateTotals | None]:
    """Describe and test each row of `x`, which is not changed."""
    arms, blocks = assignment.arms, assignment.blocks
    if not len(arms):
        missing = np.full(arms.count, np.nan)
        return [CovariateSummary(name, missing, missing, 0, np.nan) for name in names], None
    weights = assignment.weights
    if blocks is not None:
        cell_codes = blocks.codes * arms.count + arms.codes
        cell_totals = np.bincount(cell_codes, weights).reshape(-1, arms.count)
        cell_weights = (cell_totals.sum(axis=1, keepdims=True) / cell_totals).ravel()[cell_codes]
        weights = cell_weights if weights is None else cell_weights * weights
    totals = compute_covariate_totals(x.copy(), assignment)
    summaries = []
    for index, (name, column) in enumerate(zip(names, x)):
        with np.errstate(invalid="ignore"):  # an arm can have no rows
            means, resid = centre_within_cells(column, arms, None)
            if weights is not None:
                means += arms.sum(resid * weights) / arms.sum(weights)
        sds = np.sqrt(arms.sum(resid**2) / np.where(arms.sizes > 1, arms.sizes - 1, np.nan))
        test = _test_columns(totals, [index])
        pvalue = test.pvalue if isinstance(test, JointTest) else np.nan
        summaries.append(CovariateSummary(name, means, sds, len(arms), pvalue))
    return summaries, totals


def _test_columns(totals: CovariateTotals | None, indices: Sequence[int]) -> JointTest | str:
    """Return the test, or the reason that there is none."""
    if totals is None:
        return "too few rows have every covariate"
    try:
        return totals.test_columns(list(indices))
    except UnavailableTestError as error:
        return error.reason


def _test_shares(shares: Any, assignment: Assignment) -> tuple[JointTest | None, str]:
    """Test the numbers of assigned units against the planned `shares`; also return the note."""
    arms, clusters = assignment.arms, assignment.clusters
    planned_shares, counts = align_shares(shares, arms.levels), arms.sizes
    if clusters is not None and assignment.is_by_cluster:
        cluster_arms = clusters.map_to_outer_codes(arms)
        assert cluster_arms is not None
        counts = np.bincount(cluster_arms, minlength=arms.count)
    listing = ", ".join(f"{share:.4g}" for share in planned_shares)
    try:
        test = run_share_test(counts, planned_shares)
    except UnavailableTestError as error:
        return None, f"Test of the planned shares ({listing}) not available: {error.reason}."
    return test, f"Test of the planned shares ({listing}): {test}."


def _describe_design(
    design: Design, assignment: Assignment, summaries: Sequence[CovariateSummary], labels: Labels
) -> Iterator[str]:
    blocks, clusters = assignment.blocks, assignment.clusters
    control = label_arms(assignment.arms, labels)[0]
    yield join_cells(
        "Std. diff. is the difference from ", control, " over the two arms’ pooled SD."
    )
    if design.builder.weights is not None:
        name = labels.get_exact_label(design.builder.weights.name)
        yield join_cells(
            "Means and tests are weighted",
            "" if name == "weights" else join_cells(" by ", name),
            "; SDs are not.",
        )
    if blocks is not None:
        count = format_count(blocks.count, "block")
        yield join_cells(
            f"Arms are compared within {count} (", labels.get_term_label(blocks.name), ")."
        )
    suffix = ""
    if clusters is not None:
        relation = ", with assignment by " if assignment.is_by_cluster else ", clustered by "
        suffix = join_cells(relation, labels.get_term_label(clusters.name))
    yield join_cells("Each ", P_VALUE, " tests that all arms have the same mean", suffix, ".")
    if any(np.isnan(summary.pvalue) for summary in summaries):
        yield f"Where the data give no test, it reads {NOT_AVAILABLE}."
    if any(summary.row_count < len(assignment.arms) for summary in summaries):
        scope = "" if blocks is None else ", in the blocks where every arm has it"
        yield f"Each covariate uses the rows in which it is present{scope}."
    for reason in design.sample.dropped:
        yield f"Left out: {reason}."


def _describe_joint_test(test: JointTest | str, row_count: int | None) -> str:
    """Report the joint test. `row_count` is given if it uses only the complete rows."""
    if isinstance(test, str):
        return f"Joint test not available: {test}."
    rows = "" if row_count is None else f", on {format_count(row_count, 'complete row')}"
    statistic = format_fixed(test.statistic, 2)
    return f"Joint test of all covariates{rows}: χ²({test.df_num})\xa0=\xa0{statistic}."
