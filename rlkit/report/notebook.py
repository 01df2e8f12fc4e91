"""Whether output goes to a notebook."""

import sys


def in_notebook() -> bool:
    """True in a Jupyter kernel. It never imports IPython, which is slow."""
    find_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find_shell is not None and getattr(find_shell(), "kernel", None) is not None
