"""The `returnscan` command. A subcommand's module is imported only when it is asked for."""

import argparse
import importlib
import signal
import sys
import threading
from collections.abc import Sequence
from types import ModuleType

from returnscan.machine import installation

_COMMANDS = {
    "audit": ("commands.audit", "check your own function for GAE or returns, and name its faults"),
    "figures": ("commands.figures", "run the notebooks; write figures and pages to build/"),
    "init": ("commands.init", "lay out an editable copy of the notebooks and their data"),
    "info": ("commands.info", "show versions, the device and the state of the native kernel"),
    "measure": ("commands.measure", "record this device's timings"),
    "publish": ("commands.publish", "copy executed notebooks and figures to docs/"),
    "record": ("commands.record", "record the Gymnasium episodes in data/trajectories again"),
    "compute": ("trajectories.command", "add returns and advantages to a trajectory file"),
    "report": ("commands.report", "write an HTML page about a trajectory file"),
    "study": ("commands.study", "write an HTML page that derives, checks and times your own loop"),
    "rollout": ("lost_cities.command", "time random games of Lost Cities"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand. Bad input gives one line on stderr and the exit status 1."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="returnscan", description="Returns and advantages as one associative scan."
    )
    parser.add_argument("--version", action="version", version=f"returnscan {installation.own_version()}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    if conflict := installation.conflict():
        print(f"warning: {conflict}", file=sys.stderr)
    # Leave as on Ctrl-C, so that kernels are stopped and half-made results removed.
    owns_signals = threading.current_thread() is threading.main_thread()
    handler = owns_signals and signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        for name, (path, summary) in _COMMANDS.items():
            subparser = subparsers.add_parser(name, help=summary)
            if argv[:1] == [name]:
                module = _import_command(name, path)
                subparser.description = module.__doc__
                module.add_arguments(subparser)
        args = parser.parse_args(argv or ["--help"])
        return module.run(args)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        if owns_signals:
            signal.signal(signal.SIGTERM, handler)


def _import_command(name: str, path: str) -> ModuleType:
    try:
        return importlib.import_module(f"returnscan.{path}")
    except ModuleNotFoundError as missing:
        remedy = installation.how_to_get_workbook(missing)
        raise ValueError(f"`returnscan {name}` needs the workbook, but {remedy}") from None
