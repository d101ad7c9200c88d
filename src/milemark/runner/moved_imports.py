"""Finding the imports, in the user's own pipeline code, that this Milemark no longer has."""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.store.workspace import Workspace

_PACKAGE = Path(__file__).parents[1]


def _module_file(module: str) -> Path | None:
    base = _PACKAGE.parent.joinpath(*module.split("."))
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def _has(module: str, name: str) -> bool:
    file = _module_file(module)
    if file is None:
        return False
    if name in ("", "*") or _module_file(f"{module}.{name}"):
        return True
    return name in re.findall(r"\w+", file.read_text())


def _new_home(name: str) -> str | None:
    """Return the one module that defines this name, if there is only one."""
    definition = re.compile(rf"^(def |class )?{re.escape(name)}\b(\(|:| =)", re.MULTILINE)
    homes = [path for path in _PACKAGE.rglob("*.py") if definition.search(path.read_text())]
    if len(homes) != 1:
        return None
    parts = homes[0].relative_to(_PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def _milemark_imports(script: Path) -> Iterator[tuple[int, str, str]]:
    """Yield line, module and name (empty for the whole module) of each top-level import."""
    try:
        tree = ast.parse(script.read_bytes(), script)
    except SyntaxError as error:
        raise MilemarkError(f"{script} is not valid Python: {error}") from error
    for node in tree.body:
        if isinstance(node, ast.Import):
            found = [(alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found = [(node.module, alias.name) for alias in node.names]
        else:
            continue
        for module, name in found:
            if module.partition(".")[0] == "milemark":
                yield node.lineno, module, name


def check_imports(workspace: Workspace, scripts: Iterable[Path]) -> None:
    """Refuse scripts that import what has moved, and say where it is now."""
    lines = []
    for script in scripts:
        for line, module, name in _milemark_imports(script):
            if _has(module, name):
                continue
            home = _new_home(name) if name else None
            fate = f"is now in {home}" if home else "is gone, or has another name"
            what = f"{module}.{name}" if name else module
            lines.append(f"  {script.relative_to(workspace.root)}, line {line}: {what} {fate}")
    if lines:
        summary = "Pipeline code that you edited imports what this Milemark has moved:"
        advice = (
            "Change those imports. Or run `milemark init --update .`, which writes the new "
            "pipeline files and keeps yours beside them, and make your edits again."
        )
        raise MilemarkError("\n".join([summary, *lines, advice]))
