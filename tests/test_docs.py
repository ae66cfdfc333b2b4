"""The Python examples in the README and the manual run, and print what the pages say."""

import doctest
import re
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPTIONAL = {
    "dask", "distributed", "duckdb", "jax", "matplotlib", "onnx", "onnxruntime", "pandas", "polars",
    "pyarrow", "shap", "torch", "xgboost",
}  # fmt: skip
BLOCK = re.compile(
    r"(?P<skip><!-- not run -->\s*?)?^(?P<indent> *)```python\n(?P<code>.*?)^ *```",
    re.MULTILINE | re.DOTALL,
)


def run_page(page):
    """Run a page's blocks in order, in one namespace. Those with `>>>` are doctests."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "page"}
    for block in BLOCK.finditer(text):
        if block["skip"]:
            continue
        code = re.sub(f"(?m)^{block['indent']}", "", block["code"])
        line = text.count("\n", 0, block.start("code"))
        if ">>>" not in code:
            exec(compile("\n" * line + code, page, "exec"), namespace)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
