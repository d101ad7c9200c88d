"""What a fingerprint needs to know of one Python file. It is read, and never run."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from milemark.base.errors import MilemarkError
from milemark.base.hashing import file_hash, value_hash
from milemark.base.state import read_state, write_state

_IMPORTERS = {"import_module", "__import__", "spec_from_file_location", "run_module", "run_path"}
_FILE_READERS = {"__file__", "resources", "PackageLoader"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_PARSER = [file_hash(Path(__file__)), sys.version]


class SourceFacts(msgspec.Struct, frozen=True):
    meaning: str  # a hash of the code without comments, docstrings, version and reasons
    reasons: dict[str, str]  # the code of each member, if the file defines the ledger's Reason
    constants: set[str]  # the upper-case attributes that it uses, such as Reason.TOO_SHORT
    imports: set[str]  # dotted names, with their parent packages
    dynamic_imports: set[str] | None  # if it calls importlib: the strings that could be names
    computes_imports: bool  # it gives importlib a name that is no literal
    reads_own_folder: bool


_known: dict[str, SourceFacts] = {}


def with_parents(names: set[str]) -> set[str]:
    return {name.rsplit(".", up)[0] for name in names for up in range(name.count(".") + 1)}


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements at any depth, but for those that only a type checker reads."""
    for node in body:
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from _statements(node.orelse)
            continue
        yield node
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _statements(getattr(node, block, []))


def _absolute(module: str | None, level: int, package: str) -> str:
    base = package.rsplit(".", level - 1)[0] if level else ""
    return ".".join(filter(None, [base, module]))


def _imports(tree: ast.Module, package: str) -> set[str]:
    names: set[str] = set()
    for node in _statements(tree.body):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = _absolute(node.module, node.level, package)
            names |= {f"{module}.{alias.name}" for alias in node.names}
    return with_parents(names)


def _possible_modules(nodes: list[ast.AST], package: str) -> set[str]:
    """Return the strings in the code that have the form of a module's name."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = node.value.partition(":")[0]
            module = text.lstrip(".")
            if all(part.isidentifier() for part in module.split(".")):
                names.add(_absolute(module, len(text) - len(module), package))
    return with_parents(names)


def _name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _assigned_name(node: ast.stmt) -> str:
    return _name(node.targets[0]) if isinstance(node, ast.Assign) else ""


def _strip(nodes: list[ast.AST]) -> dict[str, str]:
    """Remove what changes no result from the tree. Return the members of `Reason`, which go too."""
    reasons: dict[str, str] = {}
    for node in nodes:
        if not isinstance(node, _DOCUMENTED):
            continue
        if ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
        if isinstance(node, ast.Module):
            node.body = [line for line in node.body if _assigned_name(line) != "__version__"]
        if isinstance(node, ast.ClassDef) and node.name == "Reason":
            members = [line for line in node.body if _assigned_name(line).isupper()]
            reasons |= {_assigned_name(line): ast.unparse(line) for line in members}
            node.body = [line for line in node.body if line not in members]
    return reasons


def _parse(path: Path, source: bytes, package: str) -> SourceFacts:
    try:
        tree = ast.parse(source, path)
    except SyntaxError as error:
        raise MilemarkError(f"{path} is not valid Python: {error}") from error
    nodes = list(ast.walk(tree))
    calls = [n for n in nodes if isinstance(n, ast.Call) and _name(n.func) in _IMPORTERS]
    reasons = _strip(nodes)
    return SourceFacts(
        meaning=value_hash(ast.unparse(tree)),
        reasons=reasons,
        constants={n.attr for n in nodes if isinstance(n, ast.Attribute) and n.attr.isupper()},
        imports=_imports(tree, package),
        dynamic_imports=_possible_modules(nodes, package) if calls else None,
        computes_imports=any(
            _name(call.func) in ("spec_from_file_location", "run_path")
            or not (call.args and isinstance(call.args[0], ast.Constant))
            for call in calls
        ),
        reads_own_folder=any(_name(node) in _FILE_READERS for node in nodes),
    )


def source_facts(path: Path, package: str) -> SourceFacts:
    source = path.read_bytes()
    key = value_hash([hashlib.sha256(source).hexdigest(), package, _PARSER])[:24]
    if key not in _known:
        _known[key] = _parse(path, source, package)
    return _known[key]


@contextmanager
def facts_kept_in(path: Path) -> Iterator[None]:
    """Spare this process the parsing that an earlier one has done, and later ones what it does."""
    stored = read_state(path, dict[str, SourceFacts])
    _known.update(stored)
    yield
    if _known.keys() != stored.keys():
        write_state(path, _known)
