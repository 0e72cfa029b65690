"""Print benchmark results as Markdown tables."""

import numpy as np


def format_percent(values):
    """Format the mean of some proportions, with its standard error."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{100 * np.mean(values):.1f} ± {100 * error:.1f}"


def print_row(*cells, header=False):
    """Print a row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)
    if header:
        print("|---|" + "--:|" * (len(cells) - 1))
