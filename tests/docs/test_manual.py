"""The manual agrees with the code. `make docs` checks its links, and the members' docstrings."""

import inspect
import pkgutil
import re
import runpy

import pytest

import milemark
import milemark.envs
import milemark.tf
from milemark.base.config import Section
from milemark.sim.config import SimConfig
from milemark.sim.observation import observation_groups
from support.real_data import ROOT

DOCS = ROOT / "docs"
REFERENCE = "".join(page.read_text() for page in (DOCS / "api").glob("*.rst"))
IN_REFERENCE = set(re.findall(r"^\.\. auto\w+:: ([\w.]+)", REFERENCE, re.MULTILINE))
PUBLIC = [
    f"{module.__name__}.{name}"
    for module in (milemark, milemark.envs, milemark.tf)
    for name in module.__all__
    if callable(getattr(module, name))
]
TUTORIALS = ("first-driver", "test-planner", "own-model")


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_page_and_a_docstring_with_its_arguments_and_a_call(name):
    named = pkgutil.resolve_name(name)
    assert name in IN_REFERENCE
    assert "Example::" in named.__doc__
    is_class = inspect.isclass(named)
    is_record = is_class and issubclass(named, Section | tuple | Exception | milemark.Scene)
    if not (is_record or f"{name}()" in REFERENCE):  # a record's fields are described one by one
        described = re.findall(r"^ +(\w+): ", named.__doc__, re.MULTILINE)
        assert [own for own in inspect.signature(named).parameters if own not in described] == []


def test_every_name_that_a_page_gives_with_its_module_exists():
    pages = [ROOT / "README.md", *DOCS.glob("*.md")]
    text = "".join(page.read_text() for page in pages)
    names = set(re.findall(r"(?<![\w./:-])milemark(?:\.\w+)+", text))
    names -= {"milemark.error", "milemark.parent", "milemark.promotion"}  # tags in MLflow
    assert "milemark.scene.stop_lines.stop_lines" in names
    for name in names:
        pkgutil.resolve_name(name)


@pytest.mark.parametrize("task", ["route", "goal"])
def test_every_observed_column_has_its_row(task):
    page = (DOCS / "observations.md").read_text()
    with_tables = runpy.run_path(str(ROOT / "tools/observation_tables.py"))["with_tables"]
    assert page == with_tables(page), "Run `make docs-tables`."
    groups = observation_groups(SimConfig(task=task))
    del groups["extra"]
    for name, group in groups.items():
        assert f"task: {name} -->" in page
        for index, column in enumerate(group.columns):
            assert column.meaning
            assert f"| {index} | `{column.name}` | {column.meaning} |" in page


@pytest.mark.parametrize("tutorial", TUTORIALS)
def test_a_tutorials_commands_are_those_of_its_script(tutorial):
    page = (DOCS / f"{tutorial}.md").read_text()
    script = (ROOT / f"examples/tutorials/{tutorial.replace('-', '_')}.sh").read_text()
    blocks = re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    _, steps = script.replace(' "$@"', "").split("\n\n", 1)
    assert "\n".join(blocks) == steps
