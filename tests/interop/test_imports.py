import subprocess
import sys


def test_importing_the_package_loads_no_optional_library():
    code = "import sys, nngp, nngp.interop; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    optional = {"blackjax", "gpjax", "matplotlib", "pandas", "sklearn", "tinygp", "nngp.book"}
    assert "nngp" in loaded and not loaded & optional
