"""Parses the command line. A command's module is imported only when it runs."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

import tenplug
from tenplug.plugin._errors import TenplugError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if arguments.command == "run" and not any(word.startswith("-") for word in rest):
        arguments.inputs += rest  # Before Python 3.12, argparse misses those that follow an option.
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if arguments.command is None:
        parser.print_help()
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Paths and the messages of drivers may hold anything.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int = arguments.run(arguments)
        sys.stdout.flush()
    except TenplugError as error:
        print(f"tenplug: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has left. Without this, Python fails once more when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status


def _parser() -> argparse.ArgumentParser:
    summary = (tenplug.__doc__ or "").partition("\n")[0]
    parser = argparse.ArgumentParser(prog="tenplug", description=summary)
    parser.add_argument("--version", action="version", version=f"tenplug {tenplug.__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    demo = commands.add_parser("demo", help="train a small network on handwritten digits")
    demo.add_argument("--epochs", type=_positive, metavar="N", help="passes over the data")
    demo.set_defaults(run=_run_demo)

    doctor = commands.add_parser("doctor", help="try every backend, and say what is wrong")
    doctor.add_argument("--json", action="store_true", help="print the report as JSON")
    doctor.add_argument(
        "--require",
        action="append",
        default=[],
        type=_name,
        metavar="BACKEND",
        help="exit with status 1 unless this backend works; may be repeated",
    )
    doctor.set_defaults(run=_run_doctor)

    _add_config(commands.add_parser("config", help="show, set or unset settings"))
    _add_run(commands.add_parser("run", help="run a model that tp.export wrote"))
    _add_check(commands.add_parser("check", help="run the conformance kit on a backend"))

    new = commands.add_parser("new-backend", help="write a project for a new backend")
    new.add_argument("name", metavar="NAME", help="the backend's name; it goes into tenplug-NAME/")
    new.add_argument("--native", action="store_true", help="with its kernels in C++")
    new.set_defaults(run=_run_new_backend)
    return parser


def _add_check(check: argparse.ArgumentParser) -> None:
    check.set_defaults(run=_run_check, depth="standard", format="table")
    check.epilog = "The exit status is 1 if a case fails, and 2 if the cases could not be run."
    check.add_argument("name", type=_name, metavar="NAME", help="a backend, or a device: cuda:1")
    for option, text in (
        ("op", "run the cases of these ops, such as exp,matmul"),
        ("section", "run these of: hal, ops, streams, memory, graphs, modes, sharing, batches"),
    ):
        check.add_argument(
            f"--{option}", action="extend", default=[], type=_names, metavar="NAMES", help=text
        )
    depth = check.add_mutually_exclusive_group()
    for option, text in (
        ("quick", "try one dtype and a few layouts for each case, as under a sanitizer"),
        ("full", "try strided and unaligned inputs in every dtype"),
    ):
        depth.add_argument(
            f"--{option}", dest="depth", action="store_const", const=option, help=text
        )
    style = check.add_mutually_exclusive_group()
    style.add_argument("--format", choices=["table", "json", "markdown"], help="of the report")
    for option in ("json", "markdown"):
        text = f"the same as --format {option}"
        style.add_argument(
            f"--{option}", dest="format", action="store_const", const=option, help=text
        )
    check.add_argument(
        "-j", "--jobs", type=_positive, default=1, metavar="N", help="worker processes (default: 1)"
    )
    check.add_argument(
        "--timeout",
        type=_positive,
        default=120,
        metavar="SECONDS",
        help="after which one trial counts as hung (default: 120)",
    )


def _add_run(run: argparse.ArgumentParser) -> None:
    run.set_defaults(run=_run_model)
    run.add_argument("model", help="the exported file")
    run.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a .npy file for the next input, NAME=FILE for a named one, or a .npz or"
        " .safetensors file of several by name",
    )
    run.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write the results to a .npy, .npz or .safetensors file instead of printing them",
    )
    run.add_argument("--device", help="where to run it; by default on the chosen backend")
    run.add_argument("--describe", action="store_true", help="print its signature instead")


def _add_config(config: argparse.ArgumentParser) -> None:
    config.set_defaults(run=_run_config)
    actions = config.add_subparsers(dest="action", title="actions", metavar="ACTION")
    actions.add_parser("show", help="list each setting with its source (the default)")
    get = actions.add_parser("get", help="print one value")
    set_ = actions.add_parser("set", help="write a setting to your settings file")
    unset = actions.add_parser("unset", help="remove a setting from your settings file")
    for action in (get, set_, unset):
        action.add_argument("key", help="a setting, as `tenplug config` lists them")
    set_.add_argument("value", nargs="+", help="its value; backend takes several names")
    for action in (set_, unset):
        action.add_argument(
            "--project",
            action="store_true",
            help="edit the nearest project's settings instead, or a new ./tenplug.toml",
        )


def _run_demo(arguments: argparse.Namespace) -> int:
    from tenplug.cli._demo import run

    return run(arguments.epochs)


def _run_doctor(arguments: argparse.Namespace) -> int:
    from tenplug.cli._doctor import run

    return run(as_json=arguments.json, require=arguments.require)


def _run_model(arguments: argparse.Namespace) -> int:
    from tenplug.cli._run import run

    files = arguments.model, arguments.inputs, arguments.output
    return run(*files, arguments.device, describe=arguments.describe)


def _run_check(arguments: argparse.Namespace) -> int:
    from tenplug.cli._check import run

    return run(
        arguments.name,
        ops=arguments.op,
        sections=arguments.section,
        depth=arguments.depth,
        jobs=arguments.jobs,
        timeout=arguments.timeout,
        style=arguments.format,
    )


def _run_new_backend(arguments: argparse.Namespace) -> int:
    from tenplug.cli._new_backend import run

    return run(arguments.name, arguments.native)


def _run_config(arguments: argparse.Namespace) -> int:
    from tenplug.cli import _config

    match arguments.action:
        case "get":
            _config.get(arguments.key)
        case "set":
            _config.set_value(arguments.key, " ".join(arguments.value), project=arguments.project)
        case "unset":
            _config.unset(arguments.key, project=arguments.project)
        case _:
            _config.show()
    return 0


def _name(text: str) -> str:
    # A health check whose variable is empty must not pass.
    if not text.strip(" ,;"):
        raise argparse.ArgumentTypeError("needs the name of a backend")
    return text


def _names(text: str) -> list[str]:
    if not (names := text.replace(",", " ").split()):
        raise argparse.ArgumentTypeError("needs at least one name")
    return names


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive whole number, not {text!r}")
    return int(text)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    # On the command line there is no line of the user's to point at.
    print(f"tenplug: warning: {message}", file=sys.stderr)
