"""Random assignment and re-randomization."""

from collections import Counter
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import special

import causalreg as cr
from causalreg.resampling.assignments.pairing import match_pairs
from causalreg.resampling.assignments.scheme import AssignmentScheme


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 2)) * [1, 1e6], columns=["x", "pay 1"])
    data["id"] = rng.permutation(np.arange(120) // 4)
    data["site"] = np.array(["north", "south", "west"])[data.id % 3]
    return data.set_axis(rng.integers(50, size=120))


def list_assignments(scheme, reps=0, step=7, exact=True):
    return np.vstack(list(scheme.iter_assignments(reps, np.random.default_rng(0), "", step, exact)))


def test_enumeration_lists_each_assignment_once():
    arms, blocks = np.array([2, 0, 1, 0, 1, 1, 0]), np.array([0, 3, 0, 0, 3, 1, 1])
    orders = (list(p) for p in permutations(range(7)) if (blocks[list(p)] == blocks).all())
    expected, scheme = {tuple(arms[order]) for order in orders}, AssignmentScheme(arms, blocks)
    assert scheme.count == 24 and sorted(map(tuple, list_assignments(scheme))) == sorted(expected)
    assert AssignmentScheme(np.arange(1000) % 2, np.zeros(1000, int)).count == np.inf


@pytest.mark.parametrize("arms", [[1, 0, 0, 1, 0], [1] * 5 + [0] * 7, [0, 0, 0, 1, 1, 2, 2, 2]])
def test_draws_are_uniform(arms):
    scheme = AssignmentScheme(np.array(arms), np.zeros(len(arms), int))
    drawn = list_assignments(scheme, 30 * scheme.count, 1000, exact=False)
    counts = Counter(map(bytes, drawn))
    assert set(counts) == set(map(bytes, list_assignments(scheme, step=1000)))
    chi2 = sum((count - 30) ** 2 / 30 for count in counts.values())
    assert 0.001 < special.chdtrc(scheme.count - 1, chi2) < 0.999
    assert np.array_equal(drawn, list_assignments(scheme, len(drawn), 77, exact=False))


def test_complete_randomization(people):
    before, result = people.copy(), cr.randomize(people, 0.3, seed=1)
    assert result.columns.tolist() == ["treat", "block"] and result.index.equals(people.index)
    assert result.treat.sum() == 36 and (result.block == 0).all()
    assert result.equals(cr.randomize(people, 0.3, seed=1))
    assert not result.equals(cr.randomize(people, 0.3, seed=2))
    pd.testing.assert_frame_equal(people, before)


def test_blocks_and_clusters(people):
    people["treat"] = cr.randomize(people, 0.2, "site", "id", seed=1).treat
    assert (people.groupby("id").treat.nunique() == 1).all()
    assert (people.groupby("site").treat.sum() == 8).all()
    assert cr.randomize(people, block="site").block.tolist() == people.site.tolist()
    assert cr.randomize(people, block=["site", "treat"]).block.nunique() == 6


def test_rounding_keeps_each_chance_and_the_total():
    data = pd.DataFrame({"b": [0] * 3 + [1] * 5 + [2] * 7})
    draws = np.array([cr.randomize(data, 0.4, "b", seed=seed).treat for seed in range(400)])
    assert (draws.sum(axis=1) == 6).all()
    assert abs(draws.mean(axis=0) - 0.4).max() < 3.5 * np.sqrt(0.24 / 400)


def test_matched_pairs(people):
    result = cr.randomize(people, pair_on="x", seed=1)
    assert (result.groupby("block").treat.agg(["size", "sum"]) == [2, 1]).all().all()
    assert len(set(zip(result.block, (people.x.rank() - 1) // 2))) == 60
    both = cr.randomize(people, pair_on=["x", "pay 1"]).block
    mixed = cr.randomize(people, pair_on="I(`pay 1` / 1e6 + x) + x").block
    assert len(set(zip(both, mixed))) == 60  # Mahalanobis distance ignores linear changes
    assert sorted(cr.randomize(people[:7], pair_on=people.x[:7]).block.value_counts()) == [2, 2, 3]


def test_pairs_of_clusters_within_blocks(people):
    people[["treat", "pair"]] = cr.randomize(people, 0.5, "site", "id", "x + `pay 1`", seed=1)
    found = people.groupby("pair")[["id", "site", "treat"]].nunique()
    assert len(found) == 15 and (found == [2, 1, 2]).all().all()
    design = cr.difference_in_means("x ~ treat + block(pair) + cluster(id)", people).design
    assert design == "pairs of clusters"


def compute_min_pairing_distance(points):
    if not len(points):
        return 0
    costs = ((points - points[0]) ** 2).sum(axis=1)
    others = range(1, len(points))
    return min(
        costs[k] + compute_min_pairing_distance(np.delete(points, [0, k], axis=0)) for k in others
    )


def test_pairs_are_near_the_best_possible():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(10):
        points = rng.normal(size=(8, 2))
        pairs = points[np.argsort(match_pairs(points))]
        ratios.append(
            ((pairs[::2] - pairs[1::2]) ** 2).sum() / compute_min_pairing_distance(points)
        )
    assert np.mean(ratios) < 1.05
    crowd = np.tile([[0.0, 0], [0, 1], [1, 0]], (2000, 1))
    pairs = crowd[np.argsort(match_pairs(crowd))]
    assert np.array_equal(pairs[::2], pairs[1::2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"share": 50}, "between 0 and 1"),
        ({"share": 0.001}, "arm empty"),
        ({"block": "Site"}, "Did you mean 'site'"),
        ({"block": "site", "cluster": "half"}, "crosses blocks"),
        ({"cluster": "gap"}, "Every row needs"),
        ({"pair_on": "x + gap"}, "Every row needs"),
        ({"pair_on": "x", "share": 0.3}, "each pair"),
        ({"pair_on": "I(0 * x)"}, "same for every unit"),
        ({"pair_on": "x", "block": "x"}, "only one unit"),
        ({"seed": -1}, "seed"),
    ],
)
def test_invalid_arguments_raise(people, options, message):
    people = people.assign(half=people.x > 0, gap=np.where(people.x > 1, np.nan, 1))
    with pytest.raises(cr.CausalregError, match=message):
        cr.randomize(people, **options)


@pytest.mark.parametrize("pair_on", ["a", "a + b", "a + b + I(a - b) + outlier"])
@pytest.mark.parametrize("cluster", [None, "id"])
@pytest.mark.parametrize(("scale", "offset"), [(0.1, 0), (2.54, 0), (5 / 9, 273.15), (1e-7, 0)])
def test_tied_pairs_are_invariant_to_units(pair_on, cluster, scale, offset):
    values = np.random.default_rng(0).integers(40, size=(183, 2))
    data = pd.DataFrame(values, columns=["a", "b"]).assign(id=np.arange(183) // 3)
    data["outlier"] = np.where(data.index == 5, 1e6, data.index % 4)
    rescaled = data.assign(a=data.a * scale + offset, outlier=data.outlier * scale)
    pd.testing.assert_frame_equal(
        cr.randomize(rescaled, cluster=cluster, pair_on=pair_on, seed=1),
        cr.randomize(data, cluster=cluster, pair_on=pair_on, seed=1),
    )


def test_small_blocks_warn(people):
    with pytest.warns(cr.CausalregWarning, match="only one arm"):
        cr.randomize(people, 0.1, block="id")
