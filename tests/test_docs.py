"""The docs' examples run and print what the pages say, and their links lead somewhere."""

import doctest
import io
import re
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ALL_PAGES = sorted(
    {*PAGES, *ROOT.glob("*.md"), ROOT / "benchmarks/README.md", ROOT / "examples/README.md"}
)
OPTIONAL = {
    "dask", "distributed", "duckdb", "jax", "jinja2", "matplotlib", "onnx", "onnxruntime", "pandas",
    "polars", "pyarrow", "shap", "torch", "xgboost",
}  # fmt: skip
BLOCK = re.compile(
    r"(?P<skip><!-- not run -->\s*?)?^(?P<indent> *)```python\n(?P<code>.*?)^ *```"
    r"(\n\n```text\n(?P<output>.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)


def run_page(page):
    """Run a page's blocks in order, in one namespace. Those with `>>>` are doctests.

    A block of text that follows a block of code must be what the code prints.
    """
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "page"}
    for block in BLOCK.finditer(text):
        if block["skip"]:
            continue
        code = re.sub(f"(?m)^{block['indent']}", "", block["code"])
        line = text.count("\n", 0, block.start("code"))
        if ">>>" not in code:
            with redirect_stdout(io.StringIO()) as printed:
                exec(compile("\n" * line + code, page, "exec"), namespace)
            assert block["output"] in (None, printed.getvalue()), f"{page.name}:{line}"
            continue
        test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
        test.globs = namespace
        run_doctest(test)


def run_doctest(test):
    runner = doctest.DebugRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    try:
        runner.run(test, clear_globs=False)
    except doctest.UnexpectedException as failure:
        raise failure.exc_info[1] from None
    except doctest.DocTestFailure as failure:
        example, line = failure.example, test.lineno + failure.example.lineno + 1
        raise AssertionError(
            f"{test.name}:{line}: {example.source}says\n{example.want}but prints\n{failure.got}"
        ) from None


def missing_library(error):
    """The optional library whose absence led to this error, if there is one."""
    while error is not None:
        if isinstance(error, ImportError) and (name := str(error.name).split(".")[0]) in OPTIONAL:
            return name
        error = error.__cause__ or error.__context__
    return None


def page_name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_examples_of_a_page_work(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    try:
        run_page(page)
    except ImportError as error:
        if name := missing_library(error):
            pytest.skip(f"{page.name} needs {name}")
        raise
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


def test_a_wrong_example_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 1\n```\n<!-- not run -->\n```python\nx = 2\n```\n"
        "- item\n  ```python\n  >>> x\n  2\n  ```\n"
    )
    with pytest.raises(AssertionError, match=r"page.md:10: x\nsays\n2\nbut prints\n1"):
        run_page(page)


def prose(page):
    """The page without its blocks of code, in which `#` starts no heading."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """GitHub's names for the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", ALL_PAGES, ids=page_name)
def test_the_links_of_a_page_resolve(page):
    assert broken_links(page) == []


def test_a_wrong_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# It's `here`\n```sh\n# comment\n```\n"
        "[a](#its-here) [b](page.md#its-here) [c](https://example.org)\n"
        "[d](gone.md) [e](page.md#gone) [f](#comment)\n"
    )
    assert broken_links(page) == ["gone.md", "page.md#gone", "#comment"]
