"""Installed outside the checkout, the package runs the README's example."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, *OFFLINE], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_example_prints_what_it_says(source, tmp_path):
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("This copy of the project is not a git repository.")
    home = tmp_path / "site"
    pip("install", package, "--target", home)
    assert (home / "nngp/py.typed").exists() and (home / "nngp/book/slider.js").exists()

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    example, printed = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", readme, re.S).groups()
    script = f"{example}\nprint(nngp.__file__)"
    environment = os.environ | {"PYTHONPATH": str(home)}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.stdout == f"{printed}{home / 'nngp' / '__init__.py'}\n", done.stderr
