"""Run pdflatex and Chromium on a summary."""

import os
import shutil
import subprocess

import pytest


def require_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run_command(command, output_directory):
    process = subprocess.run(
        command,
        cwd=output_directory,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
    )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
    return process.stdout


def require_latex_package(name):
    """Skip the test unless the TeX installation has the package `name`."""
    command = [require_program("kpsewhich"), f"{name}.sty"]
    if subprocess.run(command, capture_output=True, timeout=120).returncode:
        pytest.skip(f"the LaTeX package {name} is not installed")


def compile_latex(fragment, output_directory, preamble=""):
    """Make summary.pdf in `output_directory`, and return pdflatex's log."""
    parts = r"\documentclass{article}", preamble, r"\begin{document}", fragment
    text = "\n".join([*parts, r"\end{document}"])
    (output_directory / "summary.tex").write_text(text, encoding="utf-8")
    options = "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"
    return run_command(
        [require_program("pdflatex"), *options, "summary.tex"], output_directory
    )


def run_chromium(fragment, output_directory, *actions):
    """Open a fragment in Chromium, and return its output under the flags `actions`."""
    page = output_directory / "summary.html"
    page.write_text(f"<!DOCTYPE html><body>{fragment}</body>", encoding="utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={output_directory / 'profile'}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    return run_command(
        [require_program("chromium"), *flags, *actions, page.as_uri()], output_directory
    )
