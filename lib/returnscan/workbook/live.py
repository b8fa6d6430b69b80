"""A figure that follows its controls, and a count of what moving them compiles."""

import contextlib
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ipywidgets as widgets
import jax
from IPython.display import display
from matplotlib.figure import Figure

__all__ = ["compilations", "follow", "panel"]


def follow(view: Callable[..., Figure], controls: Mapping[str, Any]) -> Any:
    """An image widget of `view(name=value, ...)`, drawn again whenever a control moves.

    Nothing is displayed, so a check may move these controls. One that is displayed would send its values
    back from the browser late, and rounded.
    """
    picture = widgets.Image(format="png", layout={"width": "700px", "max_width": "100%"})

    def redraw(_: Any = None) -> None:
        buffer = io.BytesIO()
        figure = view(**{name: control.value for name, control in controls.items()})
        figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
        picture.value = buffer.getvalue()

    for control in controls.values():
        control.observe(redraw, "value")
    redraw()
    return picture


def panel(view: Callable[..., Figure], controls: Mapping[str, Any]) -> Any:
    """Display the controls, labelled by name, above `view(name=value, ...)`. Gives the image widget."""
    picture = follow(view, controls)
    for name, control in controls.items():
        control.description = name
    box = widgets.VBox([widgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"}), picture])
    view_of_box = {"model_id": box.model_id, "version_major": 2, "version_minor": 0}
    without_kernel = "The controls here need a running kernel: make lab."
    display({"application/vnd.jupyter.widget-view+json": view_of_box, "text/plain": without_kernel}, raw=True)
    return picture


@contextlib.contextmanager
def compilations() -> Iterator[list[float]]:
    """A list that gets the duration of each XLA compilation inside the block."""
    seen: list[float] = []
    is_listening = True

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if is_listening and event.endswith("backend_compile_duration"):
            seen.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        is_listening = False  # JAX 0.7.2 has no way to remove a listener.
