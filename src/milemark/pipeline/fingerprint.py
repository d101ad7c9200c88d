"""Code fingerprints: the hash of a script and of all the project code that it can import."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from milemark.errors import MilemarkError
from milemark.hashing import file_hash, value_hash

_PACKAGE_HOME = Path(__file__).parents[2]


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """All statements at any depth, but for those that only a type checker reads."""
    for node in body:
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from _statements(node.orelse)
            continue
        yield node
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _statements(getattr(node, block, []))


@cache
def _imports(path: Path, package: str) -> set[str]:
    """The dotted names that a file imports, with their parent packages."""
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise MilemarkError(f"{path} is not valid Python: {error}") from error
    names: set[str] = set()
    for node in _statements(tree.body):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [base, node.module]))
            names |= {f"{module}.{alias.name}" for alias in node.names}
    return {name.rsplit(".", up)[0] for name in names for up in range(name.count(".") + 1)}


def _locate(name: str, homes: list[Path]) -> Path | None:
    for home in [_PACKAGE_HOME] if name.partition(".")[0] == "milemark" else homes:
        base = home.joinpath(*name.split("."))
        for path in (base / "__init__.py", base.with_suffix(".py")):
            if path.is_file():
                return path
    return None


def code_files(script: Path, workspace: Path) -> dict[str, Path]:
    """By module name: the script, Milemark's modules, and the user's own in the workspace."""
    files, seen, waiting = {"__main__": script}, set[str](), ["__main__"]
    while waiting:
        name = waiting.pop()
        package = name if files[name].name == "__init__.py" else name.rpartition(".")[0]
        for imported in _imports(files[name], package) - seen:
            seen.add(imported)
            if path := _locate(imported, [script.parent, workspace]):
                files[imported] = path
                waiting.append(imported)
    return files


def fingerprint(script: Path, workspace: Path) -> str:
    return value_hash(
        {name: file_hash(path) for name, path in code_files(script, workspace).items()}
    )
