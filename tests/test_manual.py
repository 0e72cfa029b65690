"""The README and the manual match the package's behaviour."""

import inspect
import pkgutil
import re
import runpy
import sys
from types import ModuleType

import matplotlib.pyplot as plt
import pytest

import lotustree
from lotustree import datasets
from tests.readme import (
    EXAMPLE,
    README,
    ROOT,
    extract_summary_excerpt,
    read_code_blocks,
)

PAGES = sorted((ROOT / "docs").glob("*.md"))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if read_code_blocks(page, "python")],
    ids=lambda p: p.stem,
)
def test_page_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", script)
    try:
        for number, code in enumerate(read_code_blocks(page, "python"), 1):
            exec(compile(code, f"<{page.name}, block {number}>", "exec"), vars(script))
    finally:
        plt.close("all")


def test_readme_matches_example_and_its_output(capsys):
    assert read_code_blocks(README, "python") == [EXAMPLE.read_text()]
    runpy.run_path(str(EXAMPLE))
    excerpt = extract_summary_excerpt(capsys.readouterr().out)
    assert excerpt.count("odds ratio") == 2
    assert read_code_blocks(README, "text") == [excerpt], "run python -m tests.readme"


def test_the_readme_lists_every_page():
    documented = re.findall(
        r"^\| \[.+?\]\(docs/(\w+)\.md\) \|", README.read_text(), re.M
    )
    assert set(documented) == {page.stem for page in PAGES} - {"index", "changelog"}


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_outside_the_manual_resolve(name):
    links = re.findall(r"\]\(([^):#]+)#?([^):]*)\)", (ROOT / name).read_text())
    assert links
    for target, anchor in links:
        assert (ROOT / target).is_file()
        if anchor:
            text = (ROOT / target).read_text(encoding="utf-8").lower()
            titles = re.findall(r"^#+ (.+)", text, re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles
            ]


def test_api_pages_cover_public_names_and_return_types():
    pages = "".join(page.read_text() for page in (ROOT / "docs" / "api").glob("*.md"))
    documented = re.findall(r"^\.\. auto\w+:: ([\w.]+)", pages, re.M)
    public = [getattr(lotustree, name) for name in lotustree.__all__]
    public += [getattr(datasets, name) for name in datasets.__all__]
    expected, pending = set(), [member for member in public if callable(member)]
    while pending:
        expected.add(member := pending.pop())
        assert inspect.getdoc(member)
        members = inspect.getmembers(member, inspect.isfunction)
        for function in [member, *(f for name, f in members if name[0] != "_")]:
            assert inspect.getdoc(function), function
            returned = getattr(function, "__annotations__", {}).get("return")
            is_package_class = (
                inspect.isclass(returned) and "lotustree" in returned.__module__
            )
            if is_package_class and returned not in expected:
                pending.append(returned)
    assert len(expected) > len(public)
    assert expected <= set(map(pkgutil.resolve_name, documented))


def test_citation_and_changelog_match_package_version():
    version = lotustree.__version__
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"\n## {version}" in (ROOT / "CHANGELOG.md").read_text()
