"""Sphinx's settings. `make docs` builds the manual into build/docs, and fails on a broken link."""

import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.util import logging

import milemark

project = "Milemark"
release = milemark.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4  # as a git host makes them
highlight_language = "python"
default_role = "py:obj"  # `name` in a docstring is code, and a link if the reference has it

autodoc_default_options = {"members": True, "undoc-members": True, "exclude-members": "prefix"}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # NumPy's aliases would expand to several lines each
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"  # it loads nothing from the network
html_title = f"Milemark {release}"
html_show_copyright = False
html_copy_source = False
html_show_search_summary = False  # a page that is opened as a file cannot fetch others
html_static_path = ["site.css"]
html_css_files = ["site.css"]

# The settings classes take the descriptions of their fields from settings.md.
SECTIONS = {
    "SimConfig": "sim",
    "TrafficConfig": "train.traffic",
    "FeatureConfig": "cache",
    "ReadConfig": "cache",
    "EvaluateConfig": "evaluate",
    "LatticeConfig": "evaluate.lattice",
}
SETTING_ROW = re.compile(r"^\| `([\w.]+)` \|[^|]*\| (.*) \|$", re.MULTILINE)
SETTINGS = dict(SETTING_ROW.findall(Path(__file__).with_name("settings.md").read_text("utf-8")))
MARKDOWN_LINK = re.compile(r"\[([^]]*)\]\([^)]*\)")


def describe_setting(name: str) -> list[str]:
    """Return the docstring of an attribute of a settings class, or [] for any other name."""
    owner, field = name.split(".")[-2:]
    key = f"{SECTIONS.get(owner)}.{field}"
    if key in SETTINGS:
        return [MARKDOWN_LINK.sub(r"\1", SETTINGS[key]) + ".", ""]
    if any(other.startswith(f"{key}.") for other in SETTINGS):
        return [f"The :doc:`settings </settings>` ``{key}.*``.", ""]
    return []


def complete_docstring(
    app: Sphinx, what: str, name: str, member: Any, options: Any, lines: list[str]
) -> None:
    """Fill in the description of a setting, and warn of any other public name without one."""
    lines[:] = describe_setting(name) or lines
    is_enum_member = name.rpartition(".")[2].isupper()
    if not is_enum_member and (not lines or lines[0].startswith("Alias for field number")):
        logging.getLogger(__name__).warning("%s has no docstring", name)


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", complete_docstring)
