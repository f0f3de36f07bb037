"""Progress bars that appear only when a person is watching."""

import sys

from tqdm import tqdm


def _watched() -> bool:
    # A live notebook offers to pass input to its kernel. nbval and nbconvert do not.
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    request = getattr(shell, "parent_header", None) or {}
    return sys.stderr.isatty() or request.get("content", {}).get("allow_stdin", False)


def progress_bar(progress: bool | None, description: str, total: int | None = None) -> tqdm:
    """A bar on stderr. With `progress=None`, it waits two seconds and needs a watcher."""
    return tqdm(
        desc=description,
        total=total,
        disable=not (_watched() if progress is None else progress),
        delay=2 if progress is None else 0,
        leave=False,
    )
