"""formulaic expands the terms, with R's meaning and within the limit on columns."""

import string
import sys

import pytest

from causalreg.formula import format_term_label, parse_formula
from tests.support import assert_raises_error


def test_formulaic_multiplies_the_terms():
    modules = set()
    sys.setprofile(lambda frame, *_: modules.add(frame.f_globals["__name__"]))
    try:
        parse_formula("y ~ treat * x + uncached_z")
    finally:
        sys.setprofile(None)
    assert {"formulaic.parser.parser", "formulaic.parser.algos.tokens_to_ast"} <= modules


@pytest.mark.parametrize(  # expected values are those of R's terms()
    ("right_side", "expected"),
    [
        ("a %in% b", "a:b"),
        ("(a + b) / c", "a b a:b:c"),
        ("(a + b + c)^2 - a:b", "a b c a:c b:c"),
        ("a - a + b + a", "b a"),
        ("I(a^2) * log(b + c)", "I(a^2) log(b+c) I(a^2):log(b+c)"),
    ],
)
def test_terms_match_r(right_side, expected):
    terms = parse_formula(f"y ~ {right_side}").terms
    assert [format_term_label(term).replace(" ", "") for term in terms] == expected.split()


def test_parsed_formula_is_cached():
    assert parse_formula("y ~ a * b") is parse_formula("y ~ a * b")


@pytest.mark.parametrize("template", ["({})^20", "({0})^3 * ({0})^3"])
def test_too_many_terms_are_refused(template):
    with assert_raises_error("more than 5,000 terms"):
        parse_formula("outcome ~ " + template.format(" + ".join(string.ascii_lowercase)))
