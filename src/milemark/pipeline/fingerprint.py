"""Code fingerprints: the hash of a script and of all the project code that it can import."""

import ast
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.hashing import file_hash, value_hash
from milemark.base.plugins import module_of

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


def _with_parents(names: set[str]) -> set[str]:
    return {name.rsplit(".", up)[0] for name in names for up in range(name.count(".") + 1)}


def _imports(path: Path, package: str) -> set[str]:
    """The dotted names that a file imports, with their parent packages."""
    return _parse_imports(path, path.read_bytes(), package)


@cache
def _parse_imports(path: Path, source: bytes, package: str) -> set[str]:
    try:
        tree = ast.parse(source, path)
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
    return _with_parents(names)


def _locate(name: str, homes: list[Path]) -> Path | None:
    for home in [_PACKAGE_HOME] if name.partition(".")[0] == "milemark" else homes:
        base = home.joinpath(*name.split("."))
        for path in (base / "__init__.py", Path(f"{base}.py")):
            if path.is_file():
                return path
    return None


def code_files(script: Path, workspace: Path, plugins: Sequence[str] = ()) -> dict[str, Path]:
    """By module name: the script, and what it and the plug-ins import of Milemark, of the
    workspace, and of the plug-ins' own packages, wherever those are installed."""
    named = _with_parents({module_of(plugin) for plugin in plugins})
    installed = [Path(folder) for folder in sys.path]
    files, seen, waiting = {"__main__": script}, set[str](), _imports(script, "") | named
    while waiting:
        name = waiting.pop()
        seen.add(name)
        homes = [workspace / "stages", workspace] + installed * (name.partition(".")[0] in named)
        if path := _locate(name, homes):
            files[name] = path
            package = name if path.name == "__init__.py" else name.rpartition(".")[0]
            waiting |= _imports(path, package) - seen
    return files


def fingerprint(script: Path, workspace: Path, plugins: Sequence[str] = ()) -> str:
    return value_hash(
        {name: file_hash(path) for name, path in code_files(script, workspace, plugins).items()}
    )
