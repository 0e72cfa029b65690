"""Read a formula's text into terms with their markers. Nothing is evaluated."""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from patsy import ModelDesc

from lotustree.errors import LotusError
from lotustree.formula.limits import MAX_FORMULA_LENGTH, MAX_NESTING, MAX_TERMS
from lotustree.formula.r_syntax import POWER_HINT

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`"""
_TOKEN = re.compile(
    rf"""{QUOTED}|(?<![\w.])[\d.]+[eE][-+]\d+|\*\*|[-+~*/:|^()\[\]{{}}'"`]""", re.S
)
_MARKED = re.compile(r"([nfscob])\s*\((.*)\)", re.S)
_SHARED = re.compile(r"shared\s*(\(.*\))", re.S)
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_OPERATORS = ("+", "-", "*", "/", ":", "**")

type Side = Literal["regressor", "split"]


class Term(NamedTuple):
    """The factors' source texts, and the marker if there is one. ``.`` has none.

    `side` is the side of the bar, or None in a formula with no bar.
    """

    factors: tuple[str, ...]
    marker: str | None = None
    removed: bool = False
    side: Side | None = None
    is_shared: bool = False


def parse_formula(formula: str, columns: Container[str]) -> tuple[str, list[Term]]:
    """Return the response's text and the terms on the right, in order."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string, not {type(formula).__name__}")
    if len(formula) > MAX_FORMULA_LENGTH:
        raise LotusError(
            f"the formula exceeds the limit of {MAX_FORMULA_LENGTH:,} characters"
        )
    sides = [text for _, text in _split_at_operators(formula, ("~",))]
    if len(sides) != 2 or not all(sides):
        raise LotusError(
            f"the formula {formula[:80]!r} must have a response, one ~ and "
            "variables, as in 'y ~ n(x) + c(g)'"
        )
    response, right = sides
    terms = _parse_right_side(right, columns)
    check_term_count(len(terms))
    return response, terms


def split_response(text: str, columns: Container[str]) -> list[str]:
    """Return the response, or the events and the non-events of ``yes + no``."""
    if text in columns:
        return [text]
    parts = [part for _, part in _split_at_operators(text, ("+",))]
    if len(parts) > 2 or not all(parts):
        raise LotusError(
            f"the response {text[:80]!r} must be one column, or the counts of events "
            "and non-events, as in 'yes + no'; for a sum, write I(a + b)"
        )
    return parts


def check_term_count(count: float) -> None:
    """Raise if a formula with `count` terms exceeds `MAX_TERMS`."""
    if count > MAX_TERMS:
        raise LotusError(f"the formula exceeds the limit of {MAX_TERMS:,} terms")


def _parse_right_side(text: str, columns: Container[str]) -> list[Term]:
    """Parse plain terms, or partykit's ``regressors | split variables``."""
    parts = [part for _, part in _split_at_operators(text, ("|",))]
    if len(parts) == 1:
        return list(_parse_terms(text, columns))
    if len(parts) > 2 or not all(parts):
        raise LotusError(
            f"{text[:80]!r} must have one bar, with regressors before it and split "
            "variables after it, as in 'y ~ x | z' or 'y ~ 1 | z'; for a logical OR, "
            "write I(a | b)"
        )
    sides: tuple[Side, Side] = ("regressor", "split")
    terms = [
        term._replace(side=side)
        for side, part in zip(sides, parts, strict=True)
        for term in _parse_terms(part, columns)
    ]
    for term in terms:
        if term.is_shared and term.side == "split":
            raise LotusError("shared() marks regressors, so put it before the bar")
        if term.marker:
            name = ":".join(term.factors)
            unmarked = f"C({name})" if term.marker in "cb" else name
            raise LotusError(
                f"the marker in {term.marker}({name}) cannot be combined with a bar, "
                f"which already gives the roles; write {unmarked}, or mark each "
                "variable and replace the bar with +"
            )
    return terms


def _check_r_operators(text: str) -> None:
    """Raise for a ``|`` or ``^`` among terms, where patsy would compute OR or XOR."""
    if len(parts := _split_at_operators(text, ("|",))) > 1:
        group = parts[-1][1][:80]
        raise LotusError(
            f"({text[:80]}) is the syntax of a random effect, which is not supported; "
            f"write C({group}) for fixed effects, pass "
            f"groups={group!r} to fit() for clustered rows, or write I(a | b) for a "
            "logical OR"
        )
    if len(_split_at_operators(text, ("^",))) > 1:
        raise LotusError(f"cannot read {text[:80]!r} in the formula: {POWER_HINT}")


def _split_at_operators(text: str, operators: tuple[str, ...]) -> list[tuple[str, str]]:
    """Split at operators outside quotes and brackets; keep each piece's operator."""
    pieces, expected = [], []
    start, before = 0, ""
    for match in _TOKEN.finditer(text):
        token = match.group()
        if token in _CLOSING_BRACKETS:
            expected.append(_CLOSING_BRACKETS[token])
            if len(expected) > MAX_NESTING:
                raise LotusError(
                    f"the formula is nested beyond the limit of {MAX_NESTING} brackets"
                )
        elif token in (")", "]", "}", "'", '"', "`"):
            if not expected or expected.pop() != token:
                near = text[max(match.start() - 30, 0) : match.end() + 10]
                raise LotusError(f"the formula has an unmatched {token} in {near!r}")
        elif not expected and token in operators:
            pieces.append((before, text[start : match.start()].strip()))
            start, before = match.end(), token
    if expected:
        raise LotusError(
            f"the formula lacks a closing {expected[-1]} in {text[-60:]!r}"
        )
    return [*pieces, (before, text[start:].strip())]


def _parse_terms(text: str, columns: Container[str]) -> Iterator[Term]:
    pieces = _split_at_operators(text, ("+", "-"))
    if len(pieces) > 1 and not pieces[0][1]:
        del pieces[0]
    for sign, piece in pieces:
        removed = sign == "-"
        if not piece:
            raise LotusError(f"the formula lacks a variable after a {sign or '('}")
        if piece == "0" or (piece == "1" and removed):
            raise LotusError(
                f"every node's model has an intercept, so leave '{sign} {piece}' out "
                "of the formula"
            )
        if piece == ".":
            yield Term((), None, removed)
        elif piece != "1":
            for term in _parse_summand(piece, columns):
                yield term._replace(removed=removed != term.removed)


def _parse_summand(text: str, columns: Container[str]) -> Iterator[Term]:
    if text in columns or text.isidentifier():
        yield Term((text,))
    elif len(_split_at_operators(text, _OPERATORS)) > 1:
        yield from (Term(factors) for factors in _expand_interactions(text))
    elif _is_bracketed(text):
        _check_r_operators(text[1:-1])
        yield from _parse_terms(text[1:-1], columns)
    elif (shared := _SHARED.fullmatch(text)) and _is_bracketed(shared[1]):
        yield from _parse_shared_terms(shared[1][1:-1].strip(), columns)
    elif (marked := _MARKED.fullmatch(text)) and _is_bracketed(text[1:].lstrip()):
        yield from _parse_marked_term(marked[1], marked[2].strip(), columns)
    else:
        _check_r_operators(text)
        yield Term((text,))


def _is_bracketed(text: str) -> bool:
    depth = 0
    for match in _TOKEN.finditer(text):
        depth += (match.group() == "(") - (match.group() == ")")
        if depth == 0:
            return text[0] == "(" and match.end() == len(text)
    return False


def _parse_marked_term(marker: str, inner: str, columns: Container[str]) -> list[Term]:
    if inner in ("", "."):
        raise LotusError(f"{marker}({inner}) needs one variable, as in {marker}(x)")
    if inner in columns:
        return [Term((inner,), marker)]
    while _is_bracketed(inner):
        inner = inner[1:-1].strip()
    operators = [operator for operator, _ in _split_at_operators(inner, _OPERATORS)[1:]]
    if not operators:
        _check_unmarked(inner, f"{marker}({inner})")
        return [Term((inner,), marker)]
    # As patsy terms, x**2 is x and x - z is x, which nobody means by them.
    is_term_algebra = {*operators} <= {"+", "*", ":"} or inner[0] == "("
    if marker == "f" and (is_term_algebra or re.search(r"\bC\(", inner)):
        return [Term(factors, marker) for factors in _expand_interactions(inner)]
    remedies = [f"{marker}(I({inner})) for arithmetic"] * (":" not in operators)
    if {*operators} == {"+"}:
        marked_terms = (
            f"{marker}({text})" for _, text in _split_at_operators(inner, ("+",))
        )
        remedies.insert(0, f"{' + '.join(marked_terms)} for separate variables")
    if {*operators} & {":", "*"}:
        remedies.append(f"f({inner}) for an interaction")
    raise LotusError(
        f"{marker}({inner}) must mark one variable; write {', or '.join(remedies)}"
    )


def _parse_shared_terms(inner: str, columns: Container[str]) -> list[Term]:
    terms = list(_parse_terms(inner, columns)) if inner else []
    if not terms or any(term.marker or not term.factors for term in terms):
        raise LotusError(
            f"shared({inner[:80]}) needs unmarked terms, as in shared(age + C(site)); "
            "to let a variable split too, add s(age) or c(site) beside it"
        )
    return [term._replace(is_shared=True) for term in terms]


def _check_unmarked(factor: str, within: str) -> None:
    if _SHARED.fullmatch(factor):
        raise LotusError(
            f"{factor} cannot appear inside {within}; put whole terms in it, as in "
            "shared(x:z)"
        )
    if _MARKED.fullmatch(factor):
        raise LotusError(
            f"the marker in {factor} cannot appear inside {within}; give a variable "
            "one marker, and write an interaction as f(x:z)"
        )


@lru_cache(maxsize=256)
def _expand_interactions(text: str) -> tuple[tuple[str, ...], ...]:
    """Expand term algebra such as ``a*b`` and ``(a + b)**2`` with patsy."""
    factors: dict[str, str] = {}
    aliased_text, count = _substitute_aliases(text, text, factors)
    check_term_count(count)
    try:
        terms = ModelDesc.from_formula(aliased_text).rhs_termlist
    except Exception as error:
        reason = getattr(error, "message", "it is too long")
        raise LotusError(
            f"cannot read {text[:80]!r} in the formula: {reason}"
        ) from None
    texts = {alias: factor for factor, alias in factors.items()}
    return tuple(
        tuple(texts[factor.name()] for factor in term.factors)
        for term in terms
        if term.factors
    )


def _substitute_aliases(
    text: str, full_text: str, factors: dict[str, str]
) -> tuple[str, float]:
    """Replace factors by aliases for patsy, and bound the number of terms."""
    _check_r_operators(text)
    aliased_text, completed_count, count = "", 0.0, 0.0
    for operator, piece in _split_at_operators(text, _OPERATORS):
        if operator == "**":
            if not piece.isdecimal() or len(piece) > 2 or count < 2:
                raise LotusError(f"for a power in a formula, write I({full_text})")
            size = count ** min(int(piece), count) / 20
        elif _is_bracketed(piece):
            piece, size = _substitute_aliases(piece[1:-1], full_text, factors)
            piece = f"({piece})"
        elif not piece or piece[0] in "0123456789.":
            raise LotusError(
                f"cannot read {full_text[:80]!r} as terms; for arithmetic, wrap it in "
                "I()"
            )
        else:
            _check_unmarked(piece, full_text)
            piece, size = factors.setdefault(piece, f"x{len(factors)}"), 1
        if operator in ("", "+", "-"):
            completed_count, count = completed_count + count, size
        elif operator == "**":
            count = max(count, size)
        else:
            count = count * size + (count + size) * (operator != ":")
        check_term_count(count)
        aliased_text += f" {operator} {piece}"
    return aliased_text, completed_count + count
