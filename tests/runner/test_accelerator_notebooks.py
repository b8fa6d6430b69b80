"""What the notebooks must do differently on a GPU or TPU, as far as a CPU can show it."""

import nbformat
import pytest

from returnscan.machine.device import Configuration
from returnscan.runner import execution
from returnscan.workbook import curves
from returnscan.workbook.context import places
from returnscan.workbook.timing import timing_file

SMALL = {"map_lengths": [4], "map_widths": [2], "cause_shapes": [[8]], "repeats": 1}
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


def test_the_curves_draw_device_time_where_a_file_has_it(home):
    shipped = next((places.shipped() / "data/timings").glob("*.json"))
    tables = [table for table in timing_file.read(shipped)[1] if table.name in curves.CELLS]
    for i, table in enumerate(tables):
        if table.name == "gae":
            rows = [[*row, None if "serial" in row else 1234e-6] for row in table.rows]
            tables[i] = table._replace(columns=[*table.columns, "device_seconds"], rows=rows)
    timing_file.write(home / "data/timings/mock.json", Configuration("gpu", "Mock card"), tables)
    # The notebook for a new device gives a file with this table alone.
    gae_alone = [table for table in tables if table.name == "gae"]
    timing_file.write(home / "data/timings/hosted.json", Configuration("gpu", "Hosted card"), gae_alone)

    source = places.shipped() / "notebooks/05_timing_curves.ipynb"
    notebook = execution.execute(
        source, SMALL | {"describe": "hosted"}, places.current()._replace(output=home)
    )
    shown = str(execution.outputs(notebook))
    assert "1,234.0" in shown and "on Hosted card" in shown and "No GPU or TPU" not in shown
    assert list(home.rglob("device_time.png"))
