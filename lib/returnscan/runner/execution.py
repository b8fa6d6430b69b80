"""Running one notebook through papermill, in this interpreter's environment."""

import logging
import math
import re
import sys
import time
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.asynchronous import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from papermill.execute import ERROR_MARKER_TAG

from returnscan.machine import device, installation
from returnscan.runner import parameters, signals
from returnscan.workbook import startup
from returnscan.workbook.context import places, shell

# What `shell.report` may say.
FACTS = ("hardware", "timings", "disturbed", "tables", "stored", "reused", "sources", "faults")


class NotebookError(ValueError):
    """A notebook failed. `reason` is the exception's own line, and `notebook` holds the traceback."""

    def __init__(self, where: str, reason: str, notebook: NotebookNode | None = None) -> None:
        super().__init__(f"{where}: {reason}")
        self.reason, self.notebook = reason, notebook


def execute(source: Path, values: dict[str, Any], run: places.Run, cells: int | None = None) -> NotebookNode:
    """Run a notebook, or its first `cells` cells, with these parameters; its reports go to its metadata."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    notebook, declared = nbformat.read(source, as_version=4), parameters.defaults(source)
    notebook.cells = notebook.cells[:cells]
    saved, skipped = run.output / ".executed.ipynb", None
    try:
        with signals.postponed() as received:
            notebook = papermill.execute_notebook(
                notebook,
                str(saved).replace("{", "{{").replace("}", "}}"),  # papermill treats paths as templates
                {name: value for name, value in values.items() if value != declared[name]},
                kernel_name="python3",
                language="python",
                timeout_func=lambda _: max(min(run.timeout, run.deadline - time.time(), 1e9), 0.01),
                start_timeout=300,
                shutdown_kernel="immediate" if run.deadline < math.inf else "graceful",
                request_save_on_cell_execute=False,
                progress_bar=sys.stderr.isatty() and {"leave": False, "desc": source.stem},
                **_kernel_options(run, received),
            )
    except papermill.PapermillExecutionError as error:
        message = " ".join(error.evalue.split())[:500] or f"at `{error.source.strip().splitlines()[-1]}`"
        notebook = nbformat.read(saved, as_version=4)
        if error.ename != startup.NotebookSkipped.__name__:
            reason = message if error.ename == "ValueError" else f"{error.ename}: {message}"
            raise NotebookError(f"{source.stem}, cell [{error.exec_count}]", reason, notebook) from None
        skipped = message
        notebook.cells = [c for c in notebook.cells if ERROR_MARKER_TAG not in c.metadata.get("tags", [])]
    except CellTimeoutError:
        raise NotebookError(source.stem, f"a cell ran for more than {run.timeout} s; see --timeout") from None
    except DeadKernelError:
        raise NotebookError(source.stem, "the kernel died; it may have run out of memory") from None

    reports = [o.data[shell.FACTS] for o in outputs(notebook) if shell.FACTS in o.get("data", {})]
    facts = {
        name: list(dict.fromkeys(x for report in reports for x in report.get(name, []))) for name in FACTS
    }
    notebook.metadata["returnscan"] = facts | {
        "profile": run.profile,
        "parameters": values,
        "hardware": next(iter(facts["hardware"]), device.host().hardware),
        "versions": installation.versions(),
        "commit": installation.commit(),
        "skipped": skipped,
    }
    return _tidy(notebook, [run.output, run.home, installation.PACKAGE.parent, Path(sys.prefix), Path.home()])


def _kernel_options(run: places.Run, received_signals: list[int]) -> dict[str, Any]:
    """Options that make papermill start a kernel in this interpreter's environment, and stop on a signal.

    After a signal the kernel is reported as dead, so papermill gives up and shuts it down in its usual way.
    """
    environment = run.environment() | {
        "IPYTHONDIR": str(run.output / ".ipython"),
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "PYDEVD_DISABLE_FILE_VALIDATION": "1",  # An older ipykernel prints a warning about its debugger.
        "PYTHONHASHSEED": "0",
    }

    def before_cell(**_: Any) -> None:
        if received_signals:
            raise DeadKernelError("The run was stopped by a signal.")

    class Client(AsyncKernelClient):
        async def is_alive(self) -> bool:
            """papermill asks this once a second while a cell runs."""
            return not received_signals and await super().is_alive()

    class OwnKernel(AsyncKernelManager):
        """A user's `python3` kernelspec may point at another environment, so none is looked up."""

        client_factory = Client

        @property
        def kernel_spec(self) -> KernelSpec:
            command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            return KernelSpec(argv=[*command, "--log-level=CRITICAL"], language="python")

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            await super().start_kernel(**options | {"env": environment})

    return {"kernel_manager_class": OwnKernel, "on_cell_start": before_cell}


def outputs(notebook: NotebookNode) -> list[NotebookNode]:
    """Every output, in order."""
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def _tidy(notebook: NotebookNode, folders: list[Path]) -> NotebookNode:
    """Drop what is not for a reader: reports, timestamps, progress bars and the folders in printed paths."""
    known = "|".join(re.escape(str(folder)) for folder in folders if folder.name)
    for output in outputs(notebook):
        if output.output_type == "stream":
            output.text = re.sub(rf"(?<![\w/.])(?:{known})[/\\](?:[^\s/\\]+[/\\])*", "", output.text)
        if output.get("name") == "stderr":
            output.text = re.sub(r"\r[^\r\n]*(?<=[ \]])\n?|\r", "", output.text)
            output.text = re.sub(_FOLDERS, "", output.text)
    notebook.metadata.pop("papermill", None)
    for number, cell in enumerate(notebook.cells):
        cell.metadata = {key: v for key, v in cell.metadata.items() if key not in ("papermill", "execution")}
        if "id" in cell:
            cell.id = f"cell-{number}"
        if cell.cell_type == "code":
            cell.outputs = [o for o in cell.outputs if o.get("text", "x").strip() and "ename" not in o]
            cell.outputs = [o for o in cell.outputs if shell.FACTS not in o.get("data", {})]
    return notebook


# The folders of an absolute path; their names may hold spaces, but not at either end.
_FOLDERS = r"""(?:(?<![\w/.:])|(?<=file://)|(?<=:)(?!//))/(?:[^\s/:'"]+(?: [^\s/:'"]+){0,3}/)+"""
_FOLDERS += r"""|\b[A-Za-z]:\\+(?:[^\s\\:'"]+(?: [^\s\\:'"]+){0,3}\\+)+"""  # the same on Windows
