"""Time nngp beside its peers, and check that they compute the same numbers.

Each peer gets an environment of its own under .envs. Run it on an idle machine.
"""

import argparse
import json
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
PEERS = {
    "gpjax": ["gpjax==1.0.0"],
    "tinygp": ["tinygp==0.3.1"],
    "scikit-learn": ["scikit-learn==1.9.1", "pandas"],
    "neural-tangents": ["neural-tangents==0.6.5", "jax==0.5.3"],
}
GP_PEERS = ["gpjax", "tinygp", "scikit-learn"]
# Work, n, d, peers, the speed-up sought over the fastest, and the relative gap allowed.
# neural-tangents takes angles from rounded cosines, which costs its tangent kernel half its digits.
RACES = [
    ("erf", 4000, 1, ["neural-tangents", "double-vmap"], 2, 1e-12),
    ("erf", 4000, 16, ["neural-tangents"], 2, 1e-12),
    *[("relu", 4000, d, ["neural-tangents"], 2, 1e-12) for d in (1, 16)],
    *[("ntk", 4000, d, ["neural-tangents"], 3, 1e-7) for d in (1, 16)],
    *[("matern", 4000, d, GP_PEERS, 1, 1e-12) for d in (1, 16)],
    ("evidence", 3000, 8, GP_PEERS, 3, 1e-9),
    ("frozen", 200_000, 8, ["scikit-learn"], 1.5, 1e-8),
    # The optimisers stop at different points, and only nngp learns the mean.
    ("ten-fold", 0, 0, ["scikit-learn"], 2, 1e-2),
]
GROWTH = {
    "erf": [(2000, 78), (20_000, 78), (2000, 784)],
    "matern": [(2000, 78), (20_000, 78), (2000, 784)],
    "evidence": [(1000, 8), (10_000, 8), (1000, 80)],
    "frozen": [(200_000, 8), (2_000_000, 8), (200_000, 80)],
}


def interpreter(library):
    if library not in PEERS:
        return sys.executable
    home = HERE.parent / ".envs" / library
    python, stamp = home / "bin" / "python", home / "installed"
    if not stamp.exists() or stamp.read_text().split() != PEERS[library]:
        venv.create(home, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[library]], check=True)
        stamp.write_text(" ".join(PEERS[library]))
    return python


def run_once(library, work, n, d, csv):
    command = [interpreter(library), HERE / "work.py", library, work, str(n), str(d), csv]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{library} failed on {work}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def measure(entries, csv=""):
    """Each entry's median run. Quick ones take three turns, so that a slow spell hits them all."""
    runs = [[run_once(*entry, csv)] for entry in entries]
    for entry, turns in 2 * list(zip(entries, runs, strict=True)):
        if turns[0]["warm"] < 0.7:
            turns.append(run_once(*entry, csv))
    medians = [sorted(turns, key=lambda run: run["warm"])[len(turns) // 2] for turns in runs]
    for (library, work, n, d), run in zip(entries, medians, strict=True):
        temporaries = f", XLA {run['temporaries'] / 1e6:.0f} MB" if run["temporaries"] else ""
        print(
            f"  {library:16}{work:18}{f'{n} x {d}' if n else '':14}warm {run['warm']:7.3f} s, "
            f"first {run['first']:6.2f} s, peak {run['peak'] / 1e6:5.0f} MB{temporaries}",
            flush=True,
        )
    return medians


def verdict(text, met):
    print(f"{text}: {'met' if met else 'MISSED'}\n")


def race(work, n, d, peers, target, tolerance, csv):
    ours, *theirs = measure([(library, work, n, d) for library in ["nngp", *peers]], csv)
    values = np.array(ours["values"])
    gap = max(np.abs(run["values"] - values).max() for run in theirs) / np.abs(values).max()
    if not gap <= tolerance:
        sys.exit(f"{work}: the results differ by {gap:.1e}, and {tolerance:.0e} is allowed.")
    ratio = min(run["warm"] for run in theirs) / ours["warm"]
    verdict(f"Agree to {gap:.0e}. {ratio:.2f}x the fastest peer, target {target}x", ratio >= target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*dict.fromkeys(row[0] for row in RACES), "triangle", "growth"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--concrete", default="", help="the concrete data as CSV, target last")
    options = parser.parse_args()
    for row in RACES:
        if row[0] == "ten-fold" and row[0] in options.only and not options.concrete:
            print("Skipped the ten-fold fit: it needs the concrete data (--concrete CSV).\n")
        elif row[0] in options.only:
            race(*row, options.concrete)
    for law in ["rbf", "cauchy", "matern", "matern52"] if "triangle" in options.only else []:
        base, series = measure([("nngp", work, 4000, 1) for work in (law, f"triangle-{law}")])
        ratio = series["warm"] / base["warm"]
        verdict(f"{ratio:.2f}x the base kernel's time, target at most 5x", ratio <= 5)
    for work, sizes in GROWTH.items() if "growth" in options.only else []:
        runs = measure([("nngp", work, n, d) for n, d in sizes])
        base, more_n, more_d = (run["warm"] for run in runs)
        print(f"Ten times n takes {more_n / base:.1f}x, ten times d {more_d / base:.1f}x\n")


if __name__ == "__main__":
    main()
