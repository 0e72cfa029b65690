"""Random formulas: sound ones, and ones with tokens added, lost or swapped."""

import re
import warnings

from lotustree import LotusError, LotusWarning
from tests.formula.encoding import encode_formula

_ATOMS = ["x", "z", "k", "g", "h", "y", "Q('x')", "`z`", "1", "0", "2.5", "'a'", "-1"]
_FORMS = ["{} + {}", "{} - {}", "{}*{}", "{}:{}", "{}/{}", "({})**2", "({})", "{} > {}"]
_FORMS += [f"{name}({{}})" for name in [*"nfscobIC", "np.log", "center", "abs"]]
_FORMS += ["bs({}, df=4)", "cr({}, df={})", "C({}, Sum)", "np.where({}, {}, {})"]
_FORMS += ["{}.mean()", "{}.isin([{}])", "te({}, {})", "standardize({})", "{}[{}]"]
_NOISE = [*"~+-*/:()[]{}'\"`.,=#\\\n\0%&|<@!;é", "**", "9" * 30, "1e999", "lambda"]
_NOISE += [" if ", "None", "np", "pd.", "len", "sum", "list", "Poly", "\ud800", "99"]


def _draw_expression(rng, depth):
    if not depth or rng.random() < 0.25:
        return rng.choice(_ATOMS[: rng.choice([5, len(_ATOMS)])])
    form = rng.choice(_FORMS)
    return form.format(
        *(_draw_expression(rng, depth - 1) for _ in range(form.count("{}")))
    )


def draw_formula(rng):
    terms = [_draw_expression(rng, 3) for _ in range(rng.choice([1, 1, 2]))]
    response = "y" if rng.random() < 0.9 else _draw_expression(rng, 2)
    tokens = re.findall(r"\w+|\W", f"{response} ~ {' + '.join(terms)}")
    for _ in range(rng.choice([0, 0, 1, 3])):
        index = rng.randrange(len(tokens))
        tokens[index : index + rng.randrange(2)] = [rng.choice([*_NOISE, *tokens, ""])]
    return "".join(tokens)


def is_accepted(formula, data):
    """Encode a table, and again as new data. Any error but our own goes through."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", LotusWarning)
        try:
            encoder, rows = encode_formula(formula, data)
        except LotusError:
            return False
        again = encoder.transform(data[::-1][:7])
    expected = rows.columns[:, ::-1][:, :7]
    assert abs(again.columns - expected).max(initial=0) <= 1e-9 * abs(expected).max(
        initial=1
    )
    return True
