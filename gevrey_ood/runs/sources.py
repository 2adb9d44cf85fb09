"""The user's Python files behind a task, a shift or a model, and a hash of each."""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from gevrey_ood.presets import PACKAGE

Hashes = dict[str, str]
"""{file name: hash of its content}."""

_LIBRARIES = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
_IMPORTED: dict[Path, tuple[ModuleSpec | None, bytes]] = {}
"""For each file: the spec of the module that runs it here, if any yet, and the text it runs."""


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == PACKAGE.name


def own_files(*objects: object) -> Hashes:
    """The files that define the objects' classes, apart from ours. `eval_id` holds these."""
    hashes = {}
    for cls in (type(item) for item in objects if not is_ours(type(item))):
        try:
            path = Path(inspect.getfile(cls)).resolve()
            hashes[path.name] = _hash(_running_source(cls.__module__, path))
        except (TypeError, OSError):  # defined in a notebook
            continue
    return hashes


def all_files(*objects: object, targets: Iterable[str] = ()) -> Hashes:
    """Those files, their base classes', the `targets`', and all that they import, at any depth.

    Installed libraries are left out, apart from a package that defines one of the objects.
    Nothing is imported: the imports are read from the source, so those inside functions count too.
    """
    classes = [type(item) for item in objects if not is_ours(type(item))]
    packages = {cls.__module__.partition(".")[0] for cls in classes}
    todo = [base.__module__ for cls in classes for base in cls.__mro__] + list(targets)
    seen, hashes = set[Path](), {}
    while todo:
        for name, path in _files_along(todo.pop(), packages):
            if path not in seen:
                seen.add(path)
                inside = path.name == "__init__.py"
                source = _running_source(name, path)
                package = name if inside else name.rpartition(".")[0]
                hashes["/".join(filter(None, [*package.split("."), path.name]))] = _hash(source)
                todo += _imports(source, package) if path.suffix == ".py" else ()
    return hashes


def _spec_of(module: str) -> ModuleSpec | None:
    """If it is imported. Each reload gives it a new one."""
    return getattr(sys.modules.get(module), "__spec__", None)


def _running_source(module: str, path: Path) -> bytes:
    """An edit reaches a module that is imported already only when that is reloaded."""
    path, spec = path.resolve(), _spec_of(module)
    before, source = _IMPORTED.get(path, (None, b""))
    if spec is None or path not in _IMPORTED or not (before is None or before is spec):
        source = path.read_bytes()
    _IMPORTED[path] = spec, source
    return source


def edited_since_import(hashes: Hashes) -> list[Path]:
    """The files among `hashes` whose old text this process still runs."""
    named = {(Path(name).name, content) for name, content in hashes.items()}
    running = {
        p: text for p, (spec, text) in _IMPORTED.items() if spec and spec is _spec_of(spec.name)
    }
    return [
        path
        for path, source in running.items()
        if (path.name, _hash(source)) in named and path.exists() and path.read_bytes() != source
    ]


def _hash(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]


def _files_along(dotted: str, packages: set[str]) -> Iterator[tuple[str, Path]]:
    """(module, file) for a, a.b and a.b.c, as far as these are modules of the user's."""
    name, *parts = dotted.split(".")
    try:
        spec = None if name == PACKAGE.name else find_spec(name)
    except (ImportError, ValueError):  # such as the __main__ of a notebook
        return
    while spec:
        if spec.has_location and spec.origin:
            if name not in packages and any(map(Path(spec.origin).is_relative_to, _LIBRARIES)):
                return
            if Path(spec.origin).is_file():
                yield spec.name, Path(spec.origin)
        if not (parts and (folders := spec.submodule_search_locations)):
            return
        child = f"{spec.name}.{parts.pop(0)}"
        spec = PathFinder.find_spec(child.rpartition(".")[2], list(folders))
        if spec:
            spec.name = child


@lru_cache(maxsize=1024)
def _imports(source: bytes, package: str) -> tuple[str, ...]:
    """Every dotted name that the source imports. `from a import b` gives a.b."""
    names = []
    try:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
                names += [str(a.value) for a in node.args[:1] if isinstance(a, ast.Constant)]
    except (SyntaxError, ImportError):  # Python will say so, if it ever runs this file
        pass
    return tuple(names)
