"""An installed copy does the main job, away from the checkout."""

import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytest.importorskip("hatchling")
pytest.importorskip("duckdb")

ROOT = Path(__file__).parent.parent


def pip(command, *arguments):
    options = "--quiet", "--no-deps", "--no-build-isolation", "--no-index"
    subprocess.run([sys.executable, "-m", "pip", command, *options, *arguments], check=True)


def install_and_fit(source, folder):
    site = folder / "site"
    pip("install", "--target", site, source)

    def run(*command):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    assert str(site) in run(sys.executable, "-c", "import gpustump; print(gpustump.__file__)")
    table = ROOT / "examples" / "loans.csv"
    report = run(site / "bin" / "gpustump", "fit", table, "--target", "outcome", "--out", "m.json")
    assert "accuracy" in report
    assert (folder / "m.json").exists()


def test_the_wheel_holds_the_kernels_and_works(tmp_path):
    pip("wheel", "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    kernels = {str(path.relative_to(ROOT)) for path in ROOT.glob("gpustump/backends/cupy/*.cu*")}
    assert kernels
    others = {"gpustump/py.typed", "gpustump/report/page.html"}
    assert kernels | others <= set(zipfile.ZipFile(wheel).namelist())
    install_and_fit(wheel, tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_an_install_from_git_works(tmp_path):
    install_and_fit(f"git+{ROOT.as_uri()}", tmp_path)


@pytest.mark.parametrize(
    ("system", "machine", "python", "newest"),
    [
        ("darwin", "x86_64", "3.13", ["0.62.1"]),
        ("darwin", "x86_64", "3.14", []),
        ("darwin", "arm64", "3.14", ["0.63.0"]),
        ("linux", "x86_64", "3.11", ["0.63.0"]),
        ("win32", "AMD64", "3.13", ["0.63.0"]),
    ],
)
def test_numba_is_required_only_in_versions_that_have_a_wheel(system, machine, python, newest):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    platform = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    chosen = [
        max(requirement.specifier.filter(["0.62.1", "0.63.0"]))
        for requirement in map(Requirement, project["dependencies"])
        if requirement.name == "numba" and requirement.marker.evaluate(platform)
    ]
    assert chosen == newest
