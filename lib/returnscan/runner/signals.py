"""Putting off Ctrl-C and SIGTERM until it is safe to act on them."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def postponed() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, and pass the first to its usual handler when the block ends.

    A handler raises its exception wherever the program happens to be. Inside papermill's event loop, that can
    leave the loop unable to shut the kernel down. The block should watch the list, and end early.
    """
    received: list[int] = []
    with contextlib.ExitStack() as on_exit:

        def pass_on() -> None:
            if received:
                signal.raise_signal(received[0])

        on_exit.callback(pass_on)  # This runs last, when the handlers are back in place.
        for number in (signal.SIGINT, signal.SIGTERM):
            # Only a handler written in Python raises an exception, and it does so only in the main thread.
            if callable(signal.getsignal(number)) and threading.current_thread() is threading.main_thread():
                handler = signal.signal(number, lambda sent, _: received.append(sent))
                on_exit.callback(signal.signal, number, handler)
        yield received
