import html
import re

import pytest

from lotustree import cart_logit, mlrp
from tests.reporting.documents import (
    compile_latex,
    require_latex_package,
    require_program,
    run_chromium,
    run_command,
)
from tests.reporting.samples import LEVELS, NAMES, fit_markup_tree, simulate_markup_data


@pytest.fixture(scope="module")
def summaries():
    data, formula = simulate_markup_data()
    others = cart_logit(formula, data).fit(), mlrp(formula, data).fit()
    return [results.summary(detail=True) for results in (fit_markup_tree(), *others)]


def test_text_has_all_labels_and_at_most_80_columns(summaries):
    for summary in summaries:
        assert max(map(len, summary.as_text().splitlines())) <= 80
    text = " ".join(summaries[0].as_text().split())
    assert all(label in text for label in NAMES + LEVELS)


@pytest.mark.parametrize("package", [None, "booktabs"])
def test_latex_compiles_and_prints_markup_as_text(summaries, package, tmp_path):
    preamble = ""
    if package:
        require_latex_package(package)
        preamble = rf"\usepackage{{{package}}}"
    log = compile_latex("\n".join(s.as_latex() for s in summaries), tmp_path, preamble)
    assert "Overfull" not in log
    text = run_command([require_program("pdftotext"), "summary.pdf", "-"], tmp_path)
    for expected in ("<b>dose</b>", "50% & #1 {a}", '"name"', "<i>a</i>", "e--f"):
        assert expected in " ".join(text.split())


def test_html_escapes_markup_in_labels(summaries, tmp_path):
    page = run_chromium("".join(s.as_html() for s in summaries), tmp_path, "--dump-dom")
    assert page.count('<div class="lotustree') == 3
    assert not re.search("<[bi]>", page)
    assert all(label in html.unescape(page) for label in NAMES + LEVELS)
