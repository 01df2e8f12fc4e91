"""Choose a command, print its results, and turn its errors into messages and exit statuses."""

import contextlib
import errno
import io
import os
import shlex
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from rlkit import __version__
from rlkit.cli.process import import_commands
from rlkit.errors import InputError, MissingExtraError, ResumeWarning, TrainingError, suggest

# A command is a function of its arguments that yields the lines of its result.
_COMMANDS = {
    "train": ("training", "train an algorithm on an environment"),
    "evaluate": ("inspection", "play episodes with a saved policy"),
    "estimate": ("logs", "estimate a saved policy's return from logs"),
    "diagnose": ("inspection", "say why a saved run did not learn"),
    "resume": ("training", "resume a saved run or sweep"),
    "sweep": ("training", "train every combination of some settings with several seeds"),
    "tune": ("training", "search for good settings, and score the winner on fresh seeds"),
    "plot": ("inspection", "draw the learning curves of saved runs and sweeps"),
    "record": ("inspection", "record a video of a saved policy"),
    "export": ("inspection", "write a saved policy as ONNX"),
    "envs": ("inspection", "list the environments"),
}
_LISTING = "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in _COMMANDS.items())
_HELP = f"""usage: rlkit COMMAND ... | --help | --version

Reinforcement learning in JAX.

commands:
{_LISTING}

Try `rlkit train trpo CartPole-v1`. Each command has its own --help."""
_ANSWERS = {"-h": _HELP, "--help": _HELP, "--version": f"rlkit {__version__}"}
_BAD_PATH = (
    *(errno.ENOENT, errno.EACCES, errno.EPERM, errno.EEXIST, errno.EISDIR, errno.ENOTDIR),
    *(errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP),
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status.

    That is 0 for success, 1 for a run that failed, 2 for a user's mistake and 130 after Ctrl-C.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments:
        print(_HELP, file=sys.stderr)
        return 2
    try:
        _run(arguments[0], arguments[1:])
    except SystemExit as ending:  # from a command's --help, or SIGTERM
        if not isinstance(ending.code, int | None):
            raise
        return ending.code or 0
    except KeyboardInterrupt as interruption:
        _say("; ".join(["interrupted", *getattr(interruption, "__notes__", ())]))
        return 130
    # Any other error was not foreseen, and its traceback is the best message.
    except (InputError, MissingExtraError, OSError, TrainingError, MemoryError) as error:
        if os.environ.get("RLKIT_TRACEBACK"):
            raise
        _say(f"error: {_message(error)}")
        is_mistake = isinstance(error, InputError | MissingExtraError)
        return 2 if is_mistake or getattr(error, "errno", None) in _BAD_PATH else 1
    return 0


def _run(name: str, arguments: list[str]) -> None:
    if name in _ANSWERS:
        print(_ANSWERS[name])
        return
    if name not in _COMMANDS:
        raise InputError(f"unknown command {name!r}{suggest(name, _COMMANDS)}")
    results = sys.stdout
    module = import_commands(f"rlkit.cli.{_COMMANDS[name][0]}", renders=name == "record")
    with warnings.catch_warnings():
        warnings.simplefilter("always", ResumeWarning)
        warnings.filterwarnings("always", module=r"rlkit\.cli")
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        # Whatever an environment prints must not end up among the results.
        asks_help = not {"-h", "--help"}.isdisjoint(arguments)
        with contextlib.redirect_stdout(results if asks_help else sys.stderr):
            _print(getattr(module, name)(arguments), results)


def _print(lines: Iterable[str], results: Any) -> None:
    for line in lines:
        try:
            print(line, file=results, flush=True)
        except UnicodeEncodeError:
            print(line.encode("ascii", "backslashreplace").decode(), file=results, flush=True)
        except BrokenPipeError:
            # The reader, such as `head`, has enough. Python would complain of it again at exit.
            with contextlib.suppress(io.UnsupportedOperation), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), results.fileno())


def _message(error: Exception) -> str:
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}"
    if isinstance(error, InputError) and error.needs == "algo":
        message = f"{error.reason}; open it in Python, with rlkit.load(DIR, algo=...)"
    elif isinstance(error, InputError) and error.needs:
        example = f" {shlex.quote(error.example)}" if error.example else ""
        message = f"{error.reason}; pass --{error.needs.replace('_', '-')}{example}"
    return "\n".join([message, *getattr(error, "__notes__", ())])


def _say(text: str) -> None:
    print(f"rlkit: {text}", file=sys.stderr)
