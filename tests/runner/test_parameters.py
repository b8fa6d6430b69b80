import pytest

from returnscan.runner import parameters

DEFAULTS = 'device = "cpu"\nsteps: int = 10\ntolerance = 1e-3\nsizes = [1, 2]\nname = "a"\nfast = False'
DEFAULTS += "\nrepeats = 5\nshapes: list[list[int]] = [[1]]\nlevel = 3\noptions = {}\nanything = None"


def test_overrides_beat_the_profile_and_the_profile_the_defaults(home, write_notebook):
    source = write_notebook("01_a", DEFAULTS)
    (home / "data/profiles/tiny/01_a.yaml").write_text("steps: 2\ntolerance: 1e-5\nsizes: [1e-2]")
    given = parameters.parse(["steps=1e3", "name=7", "fast=true", "level=2.5"])
    values = parameters.plan([source], "tiny", given)[source]
    assert values == {
        "device": "cpu",
        "steps": 1000,
        "tolerance": 1e-5,
        "sizes": [0.01],
        "name": "7",
        "fast": True,
        "repeats": 5,
        "shapes": [[1]],
        "level": 2.5,
        "options": {},
        "anything": None,
    }
    assert type(values["steps"]) is int


def test_an_override_goes_only_to_the_notebooks_that_have_it(write_notebook):
    first, second = write_notebook("01_a", "x = 1"), write_notebook("02_b", "y = 1")
    assert parameters.plan([first, second], "quick", {"x": "2"}) == {first: {"x": 2}, second: {"y": 1}}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("stesp=1", "did you mean 'steps'"),
        ("steps=many", "like 10"),
        ("sizes=3", r"like \[1, 2\]"),
        ("sizes=['a']", "sizes is 'a'"),
        ("fast=1", "like False"),
        ("tolerance={[]}", r"tolerance is '{\[\]}'"),
        ("repeats=2.5", "repeats is 2.5; it needs a whole number"),
        ("steps=1e999", "steps is inf; it needs a whole number"),
        ("shapes=[[8, 2.5]]", "shapes is 2.5; it needs a whole number"),
        ("shapes=[8]", r"like \[1\]"),
        ("options={'a': {1}}", "options is"),
        ("anything=1j", "anything is 1j"),
        ("steps", "NAME=VALUE"),
    ],
)
def test_a_bad_override_is_refused(write_notebook, word, message):
    with pytest.raises(ValueError, match=message):
        parameters.plan([write_notebook("01_a", DEFAULTS)], "quick", parameters.parse([word]))


@pytest.mark.parametrize("text", ["stesp: 1", "- 1", "a: [1"])
def test_a_bad_profile_is_named(home, write_notebook, text):
    (home / "data/profiles/tiny/01_a.yaml").write_text(text)
    with pytest.raises(ValueError, match=r"01_a\.yaml"):
        parameters.plan([write_notebook("01_a", DEFAULTS)], "tiny", {})


def test_a_parameters_cell_holds_literals_only(write_notebook):
    with pytest.raises(ValueError, match="literals"):
        parameters.defaults(write_notebook("01_a", "x = 1\ny = 2 * x"))


def test_notebooks_are_picked_by_number_or_name(write_notebook):
    first, second = write_notebook("04_timing_curves", ""), write_notebook("14_b", "")
    for name in ("4", "04", "timing_curves", "notebooks/04_timing_curves.ipynb"):
        assert parameters.notebooks([name]) == [first]
    assert parameters.notebooks() == [first, second]
    with pytest.raises(ValueError, match="did you mean '04_timing_curves'"):
        parameters.notebooks(["timing_curve"])
