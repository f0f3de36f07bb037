"""Run the built book's downloadable notebooks as Colab would: no checkout, and its versions.

Usage: python imitate_colab.py PYTHON_3_13. `make colab` builds the book and calls this.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DOWNLOADS = Path(__file__).parents[2] / "_build" / "html" / "_sources" / "notebooks"
COLAB = [
    "jax==0.11.1",
    "jaxlib==0.11.1",
    "numpy==2.1.3",
    "scipy==1.16.3",
    "matplotlib==3.10.0",
    "scikit-learn==1.6.1",
    "statsmodels==0.15.0",
]


def main(python):
    if not shutil.which(python):
        sys.exit(f"{python} was not found. Name a Python 3.13: make colab COLAB_PYTHON=...")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([python, "-m", "venv", Path(folder, "env")], check=True)
        notebooks = shutil.copytree(DOWNLOADS, Path(folder, "content"))

        def run(*arguments, **options):
            command = [Path(folder, "env", "bin", "python"), "-m", *arguments]
            return subprocess.run(command, cwd=notebooks, check=True, text=True, **options).stdout

        def installed():
            return set(run("pip", "list", "--format=freeze", capture_output=True).split())

        run("pip", "install", "--quiet", *COLAB, "nbval")
        before = installed()
        # nbval runs every cell, the installing one too, and compares the outputs with the book's.
        run("pytest", "--nbval", "--quiet", *sorted(notebooks.glob("*.ipynb")))
        after = installed()
    if before - after:
        sys.exit(f"The notebooks replaced {sorted(before - after)}.")
    print("Nothing was upgraded. The notebooks added", ", ".join(sorted(after - before)))


if __name__ == "__main__":
    main(sys.argv[1])
