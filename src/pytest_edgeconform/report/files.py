"""Writes a run's reports, for pytest and for the command."""

from importlib import import_module
from pathlib import Path

from pytest_edgeconform.formats.writing import append_file, write_file
from pytest_edgeconform.report.run import Run


def write_reports(run: Run, html: Path | None, markdown: Path | None) -> list[str]:
    """Write the HTML report and append the Markdown one. Returns why any could not be written."""
    problems = []
    for path, renderer, write in ((html, "html", write_file), (markdown, "markdown", append_file)):
        if path:
            text = import_module(f"{__package__}.{renderer}").render(run)
            try:
                write(path, text)
            except OSError as error:
                problems.append(f"cannot write the report {path}: {error.strerror}")
    return problems
