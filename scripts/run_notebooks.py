"""Run every notebook in a temporary folder. With --save, keep the new outputs."""

import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def main(save: bool) -> None:
    commands = Path(sys.executable).parent  # a notebook may run `rlkit`
    os.environ["PATH"] = f"{commands}{os.pathsep}{os.environ['PATH']}"
    for path in sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb")):
        notebook, began = nbformat.read(path, as_version=4), time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = folder  # each starts cold, and leaves nothing
            options = {"timeout": 600, "record_timing": False, "store_widget_state": False}
            NotebookClient(notebook, resources={"metadata": {"path": folder}}, **options).execute()
        print(f"{path.name}: {time.perf_counter() - began:.0f} s", flush=True)
        if save:
            nbformat.write(notebook, path)


if __name__ == "__main__":
    main(save="--save" in sys.argv[1:])
