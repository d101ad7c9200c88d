"""Code fingerprints: the hash of a script and of all the project code and data that it can use."""

import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from milemark.base.code_watch import check_code
from milemark.base.errors import SettingError
from milemark.base.hashing import file_hash, value_hash
from milemark.base.plugins import load_plugin, module_of
from milemark.pipeline.source_facts import SourceFacts, source_facts, with_parents

DATA_FILES = "DATA_FILES"  # the attribute by which a plug-in declares the files that it reads
_PACKAGE_HOME = Path(__file__).parents[2]
# These start, record and report a stage. Nothing in them changes what it makes.
_PLUMBING = {
    "milemark.base.code_watch",
    "milemark.base.garbage",
    "milemark.base.progress",
    "milemark.base.state",
    "milemark.cli",
    "milemark.execution",
    "milemark.pipeline.fingerprint",
    "milemark.readers.storage.client",
    "milemark.runner",
    "milemark.settings",
    "milemark.store.outputs",
    "milemark.store.workspace",
    "milemark.tracking",
}


@dataclass
class Code:
    """The files that a script's results depend on."""

    own: dict[str, Path] = field(default_factory=dict)  # the script and Milemark's, by module
    users: dict[str, Path] = field(default_factory=dict)  # the user's, by module
    own_data: dict[str, Path] = field(default_factory=dict)  # by a name without a machine's paths
    users_data: dict[str, Path] = field(default_factory=dict)
    facts: dict[str, SourceFacts] = field(default_factory=dict)

    def own_hash(self) -> str:
        """Hash Milemark's part by its meaning. Of the reasons, only those that it names count."""
        used = {name for module in self.own for name in self.facts[module].constants}
        modules = {}
        for module in self.own:
            facts = self.facts[module]
            reasons = {name: code for name, code in facts.reasons.items() if name in used}
            modules[module] = [facts.meaning, reasons]
        return value_hash([modules, _hashes(self.own_data)])

    def users_hash(self) -> str:
        """Hash the user's part by its bytes, since a ledger may quote its line numbers."""
        return value_hash([_hashes(self.users), _hashes(self.users_data)])


def _hashes(files: dict[str, Path]) -> dict[str, str]:
    return {name: file_hash(path) for name, path in files.items()}


def _files_within(folder: Path) -> Iterator[Path]:
    """Yield a folder's files at any depth, but for hidden ones, backups and bytecode."""
    for path in folder.rglob("*"):
        names = path.relative_to(folder).parts
        hidden = any(name.startswith(".") or name == "__pycache__" for name in names)
        if path.is_file() and not hidden and not path.name.endswith("~"):
            yield path


@cache
def _milemark_file(home: Path, module: str) -> Path | None:
    if with_parents({module}) & _PLUMBING:
        return None
    base = home.joinpath(*module.split("."))
    return next((p for p in (base / "__init__.py", Path(f"{base}.py")) if p.is_file()), None)


def _package_data(module_file: Path) -> dict[str, Path]:
    """Return the files of a Milemark package that are not code, such as the report's page."""
    return {
        path.relative_to(_PACKAGE_HOME).as_posix(): path
        for path in _files_within(module_file.parent)
        if path.suffix != ".py"
    }


def _find_spec(module: str, workspace: Path) -> ModuleSpec | None:
    """Find a module where a stage would, editable installs included, without importing it."""
    parent = module.rpartition(".")[0]
    if parent:
        spec = _find_spec(parent, workspace)
        folders = list(spec.submodule_search_locations or []) if spec else []
        return PathFinder.find_spec(module.rpartition(".")[2], folders) if folders else None
    if not module or module == "__main__":
        return None
    if spec := PathFinder.find_spec(module, [str(workspace / "stages")]):
        return spec
    loaded = sys.modules.get(module)
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(module)
    return spec or PathFinder.find_spec(module, [str(workspace)])


def _is_library(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(installed) or path.is_relative_to(sysconfig.get_path("stdlib"))


def _users_file(module: str, workspace: Path, plugin_packages: set[str]) -> Path | None:
    """Return a module's file, unless it is a library's. A plug-in's own package never is."""
    spec = _find_spec(module, workspace)
    if not (spec and spec.origin and Path(spec.origin).is_file()):
        return None
    path = Path(spec.origin)
    return None if _is_library(path) and module.partition(".")[0] not in plugin_packages else path


def _neighbours(path: Path, package: str) -> set[str]:
    """Return the modules that a computed name may mean: its package's, or those beside it."""
    files = _files_within(path.parent) if package else path.parent.glob("*.py")
    stems = (f.relative_to(path.parent).with_suffix("") for f in files if f.suffix == ".py")
    names = (".".join(filter(None, [package, *stem.parts])) for stem in stems)
    return with_parents({name.removesuffix(".__init__") for name in names})


def _modules_held_by(module: ModuleType) -> set[str]:
    """Return the modules that a loaded module's globals come from, however it imported them."""
    names = set()
    for value in vars(module).values():
        if isinstance(value, ModuleType):
            if not value.__name__.startswith(f"{module.__name__}."):  # others' imports put it here
                names.add(value.__name__)
        elif callable(value) and isinstance(name := getattr(value, "__module__", None), str):
            names.add(name)
    return with_parents(names)


def _declared_data(plugin: str, declared: Iterable[str | Path], folder: Path) -> dict[str, Path]:
    """Return the files behind a plug-in's DATA_FILES. A relative path starts from its module."""
    if isinstance(declared, str | Path):
        declared = [declared]
    files = {}
    for number, entry in enumerate(declared):
        path = folder / Path(entry).expanduser()
        if not path.exists():
            raise SettingError(f"{plugin} lists {path} in its {DATA_FILES}, which does not exist.")
        for file in _files_within(path) if path.is_dir() else [path]:
            files[f"{plugin}/{number}/{file.relative_to(path).as_posix()}"] = file
    return files


def _load_plugins(plugins: Sequence[str], workspace: Path, code: Code) -> set[str]:
    """Note the plug-ins' data files in `code`, and return the modules that they start from."""
    modules = with_parents({module_of(plugin) for plugin in plugins})
    for plugin in plugins:
        module = load_plugin(module_of(plugin), "A setting", workspace)
        modules |= _modules_held_by(module)
        folder = Path(module.__file__).parent if module.__file__ else workspace
        owners = {module_of(plugin): module, plugin: load_plugin(plugin, "A setting", workspace)}
        for name, owner in owners.items():
            code.users_data |= _declared_data(name, getattr(owner, DATA_FILES, ()), folder)
    return modules


def find_code(script: Path, workspace: Path, plugins: Sequence[str] = ()) -> Code:
    """Follow the imports of a script and of its plug-ins, through Milemark and the user's code."""
    importlib.invalidate_caches()
    code = Code(own={"__main__": script}, facts={"__main__": source_facts(script, "")})
    plugin_packages = {module_of(plugin).partition(".")[0] for plugin in plugins}
    waiting = code.facts["__main__"].imports | _load_plugins(plugins, workspace, code)
    seen = {"__main__"}
    while waiting := waiting - seen:
        module = waiting.pop()
        seen.add(module)
        is_own = module.partition(".")[0] == "milemark"
        if is_own:
            path = _milemark_file(_PACKAGE_HOME, module)
        else:
            path = _users_file(module, workspace, plugin_packages)
        if path is None:
            continue
        (code.own if is_own else code.users)[module] = path
        if path.suffix != ".py":  # a compiled extension
            continue
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        facts = code.facts[module] = source_facts(path, package)
        if is_own:
            waiting |= {name for name in facts.imports if name.partition(".")[0] == "milemark"}
            if facts.reads_own_folder:
                code.own_data |= _package_data(path)
        else:
            waiting |= facts.imports | (facts.dynamic_imports or set())
            if facts.computes_imports:
                waiting |= _neighbours(path, package)
    return code


def code_files(script: Path, workspace: Path, plugins: Sequence[str] = ()) -> dict[str, Path]:
    """Return the files of the modules in a script's fingerprint, by module name."""
    code = find_code(script, workspace, plugins)
    return code.own | code.users


def fingerprint(script: Path, workspace: Path, plugins: Sequence[str] = ()) -> str:
    code = find_code(script, workspace, plugins)
    digest = value_hash([code.own_hash(), code.users_hash()])
    check_code(loaded_too=True)  # or this would be the hash of other code than is running
    return digest
