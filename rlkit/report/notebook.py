"""Whether output goes to a notebook."""

import sys


def in_notebook() -> bool:
    """True in a Jupyter kernel. It never imports IPython, which is slow."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None
