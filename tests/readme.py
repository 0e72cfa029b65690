"""The README's summary and figure. ``python -m tests.readme`` regenerates them."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
EXAMPLE = ROOT / "examples" / "birth_weight.py"


def read_code_blocks(path, language):
    """Return a Markdown page's fenced blocks in one language."""
    text = path.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.S | re.M)


def extract_summary_excerpt(summary):
    """Keep the tree and the leaves' tables, which fit the README's first screen."""
    sections = summary.split("\n\n")
    selected = [
        section for section in sections if section.startswith(("Tree\n", "Node "))
    ]
    return "\n\n".join(selected) + "\n"


def update_readme():
    results = runpy.run_path(str(EXAMPLE))["res"]
    (old_excerpt,) = read_code_blocks(README, "text")
    new_excerpt = extract_summary_excerpt(results.summary().as_text())
    text = README.read_text(encoding="utf-8")
    README.write_text(
        text.replace(f"```text\n{old_excerpt}", f"```text\n{new_excerpt}"), "utf-8"
    )
    results.plot_leaves("lwt").savefig(ROOT / "docs" / "birth_weight.png", dpi=110)


if __name__ == "__main__":
    update_readme()
