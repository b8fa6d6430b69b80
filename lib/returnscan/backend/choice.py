"""The methods by name, and the one place where `auto` becomes one of them."""

from returnscan.scan.linear import PORTABLE

METHODS = (*PORTABLE, "native")


def choose(method: str, *, kernel_fault: str | None, must_be_portable: bool, loop_is_faster: bool) -> str:
    """The method that runs.

    Args:
        method: the one asked for.
        kernel_fault: why the kernel cannot run on this device or install, if it cannot.
        must_be_portable: the program may hold no call to the kernel, even if that was asked for.
        loop_is_faster: a loop over rows beats the tree here.
    """
    if method in PORTABLE:
        return method
    if method == "native" and kernel_fault:
        raise ValueError(f'method="native" cannot run, but "auto" can: {kernel_fault}')
    if not kernel_fault and not must_be_portable:
        return "native"
    return "serial" if loop_is_faster else "associative"
