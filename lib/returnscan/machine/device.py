"""Choosing the device, and describing it."""

import contextlib
import os
import platform
import re
from pathlib import Path
from typing import NamedTuple

import jax

from returnscan.backend import cpu, primitive
from returnscan.backend.computation import METHODS
from returnscan.machine import subprocesses

DEVICES = ("cpu", "gpu", "tpu")
_ISA_NAMES = {"avx512": "AVX-512", "avx2": "AVX2", None: "no"}

# The names by which people know the processors that clouds rent, for their family and model numbers.
_DESIGNS = {"f23m49": "Zen 2", "f25m1": "Zen 3", "f25m17": "Zen 4", "f26m2": "Zen 5", "f6m79": "Broadwell"}
_DESIGNS |= {"f6m106": "Ice Lake", "f6m143": "Sapphire Rapids", "f6m207": "Emerald Rapids"}


def in_words(text: str) -> str:
    """The text with each "f25m1" written as "family 25 model 1"."""
    return re.sub(r"\bf(\d+)m(\w+)", r"family \1 model \2", text)


class Configuration(NamedTuple):
    """What a timing depends on. `cores` and `isa` are None on an accelerator."""

    platform: str
    hardware: str
    model: str | None = None  # tells apart processors that a hypervisor gives one name
    cores: int | None = None
    isa: str | None = None

    @property
    def processor(self) -> str:
        """The hardware in words, without the cores and the instruction set that it was held to."""
        model = _DESIGNS.get(self.model or "") or in_words(self.model or "")
        return f"{self.hardware} {model}".strip()

    @property
    def label(self) -> str:
        return self._with_cores(self.processor)

    @property
    def slug(self) -> str:
        name = self._with_cores(f"{self.hardware} {self.model or ''}")
        return "-".join(re.findall("[a-z0-9]+", name.lower()))

    def _with_cores(self, name: str) -> str:
        if not self.cores:
            return name
        cores = "1 core" if self.cores == 1 else f"{self.cores} cores"
        return f"{name}, {cores}, {_ISA_NAMES.get(self.isa, self.isa)} kernel"


def choose(device: str, virtual_devices: int | None = None) -> None:
    """Make `device` the one that JAX computes on, or say why it cannot be."""
    if device not in DEVICES:
        raise ValueError(f"device is {device!r}; it must be one of {', '.join(DEVICES)}")
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if virtual_devices is not None:
        with contextlib.suppress(RuntimeError):  # raised once JAX has started; the count is checked below
            jax.config.update("jax_num_cpu_devices", virtual_devices)
    found = jax.default_backend()
    if found != device:
        raise ValueError(
            f"device is {device!r}, but JAX runs on {found} here. Install JAX's build for that device "
            "(see docs/devices.md); to change device in JupyterLab, restart the kernel"
        )
    if device == "cpu" and jax.device_count() < (virtual_devices or 0):
        raise ValueError(
            f"virtual_devices is {virtual_devices}, but JAX has already started with "
            f"{jax.device_count()}; restart the kernel"
        )


def _processor() -> tuple[str, str | None]:
    """The CPU's name, and its family and model numbers if the name has none."""
    if platform.system() == "Darwin":
        return subprocesses.ask("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine(), None
    facts = {}
    with contextlib.suppress(OSError):
        facts = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = facts.get("model name") or platform.processor() or platform.machine()
    name = " ".join(re.sub(r"\((R|TM)\)|\bCPU\b|@.*|\d+-Core|Processor", " ", name).split())
    if "CPU part" in facts:  # Arm gives these numbers in place of a name
        return name, f"maker {facts.get('CPU implementer')} part {facts['CPU part']}"
    unnumbered = not re.search(r"\d", name) and "cpu family" in facts
    return name, f"f{facts['cpu family']}m{facts.get('model')}" if unnumbered else None


def configuration() -> Configuration:
    """The configuration that this process computes on."""
    if (backend := jax.default_backend()) != "cpu":
        return Configuration(backend, jax.local_devices()[0].device_kind)
    return host()._replace(isa=cpu.status().isa)


def kernel_fault() -> str | None:
    """Why `method="native"` cannot run on this device, or None if it can."""
    backend = jax.default_backend()
    return primitive.kernel_fault("cuda" if backend == "gpu" else backend)


def methods() -> list[str]:
    """The methods that run on this device."""
    return [method for method in METHODS if method != "native" or not kernel_fault()]


def host() -> Configuration:
    """This machine's CPU and the cores that the process may use. Starts no JAX backend."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Configuration("cpu", *_processor(), cores)


def hardware() -> str:
    """This device in words: "AMD EPYC Zen 3, 2 cores, AVX2 kernel"."""
    return configuration().label
