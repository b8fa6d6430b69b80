"""What the notebooks must do differently on a GPU or TPU, as far as a CPU can show it."""

import nbformat
import pytest

from returnscan.runner import execution
from returnscan.workbook import places

# Each is run after the cells that it needs, and lowers the function whose result the notebook checks.
LOWERED = {
    "07_categorical": ("def summed_windows", "summed_windows, np.ones((4, 2), 'f'), np.zeros((4, 2), bool)"),
    "12_bias_variance": (
        "def learn(",
        "lambda *t: learn(t, 0.5, 0.1, True), *[np.zeros(4, int)] * 2, np.ones(4), np.ones(4, bool)",
    ),
}


@pytest.mark.standard_promotion
@pytest.mark.parametrize("stem", LOWERED)
def test_checked_products_keep_full_precision(stem):
    definition, call = LOWERED[stem]
    cells = nbformat.read(places.shipped() / "notebooks" / f"{stem}.ipynb", 4).cells
    needed = ("device = ", "import returnscan", "STATES = 19", definition)
    names = {}
    for cell in (
        cell for cell in cells if cell.cell_type == "code" and any(n in cell.source for n in needed)
    ):
        exec(cell.source.replace("wb.start(device)", ""), names)
    program = eval(f"(lambda f, *inputs: jax.jit(f).lower(*inputs))({call})", names).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


def test_one_device_quotes_no_traffic(home):
    source = places.shipped() / "notebooks/10_sharding.ipynb"
    notebook = execution.execute(
        source, {"device_counts": [1], "length": 8}, places.current()._replace(output=home)
    )
    answer = execution.outputs(notebook)[-1].data["text/markdown"]
    assert "could not count" in answer and "bytes" not in answer and "exchanges nothing" not in answer
