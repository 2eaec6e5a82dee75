"""Keeps the import paths, names and parameters of every release working. `table` lists them; our own code uses none."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import msgspec

from bailiff.released.table import MODULES, NAMES, WORDS

_IMPORTS = {"bailiffctl": ("bailiffctl", "portal", "reaper", "webhook"), "portal": ("portal", "reaper")}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in MODULES and name not in NAMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:  # not a folder in which an old checkout has left only __pycache__
            spec.loader = _WithOldNames(name, spec.origin)
            return spec
        return ModuleSpec(name, _OfOldPath(), is_package=True)


class _WithOldNames(SourceFileLoader):
    """For a module that is still there, but has lost some names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = functools.partial(_resolve, module.__name__)


class _OfOldPath(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Each name is looked up when it is used."""


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return [each for each in dir(self) if each[0] != "_"] if name == "__all__" else _resolve(self.__name__, name)

    def __setattr__(self, name: str, value: object) -> None:
        """A program that patches a limit or a function means the code that runs."""
        submodule = isinstance(value, ModuleType) and value.__name__ == f"{self.__name__}.{name}"
        if not submodule and (home := _home_of(self.__name__, name)):
            vars(self).setdefault("_unpatched", {}).setdefault(name, getattr(*home))
            setattr(*home, value)
        else:
            vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        """This is how `mock.patch` ends."""
        if name in vars(self).get("_unpatched", ()):
            setattr(self, name, self._unpatched[name])
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        moved = (name for home in MODULES.get(self.__name__, "").split() for name in vars(import_module(home)))
        return [*moved, *NAMES.get(self.__name__, ())]


def _home_of(old: str, name: str) -> tuple[ModuleType, str] | None:
    if name.startswith("__"):
        return None
    if target := NAMES.get(old, {}).get(name):
        module, _, new = target.partition(":")
        return import_module(module), new or name
    homes = map(import_module, MODULES.get(old, "").split())
    return next(((home, name) for home in homes if name in vars(home)), None)


def _resolve(old: str, name: str) -> Any:
    # `from package import module` asks for the attribute first.
    if f"{old}.{name}" in MODULES or (home := _home_of(old, name)) is None:
        raise AttributeError(f"module {old!r} has no attribute {name!r}")
    _teach_old_words(old.partition(".")[0])
    value = getattr(*home)
    is_called = inspect.isfunction(value) or inspect.isclass(value)
    return _as_released(value) if is_called else value


@functools.cache
def _teach_old_words(package: str) -> None:
    """Changes the classes themselves, since new code hands their instances to old callers."""
    for name, words in WORDS.items():
        if name.partition(".")[0] in _IMPORTS.get(package, (package,)):
            for value in list(vars(import_module(name)).values()):
                if inspect.isclass(value) and value.__module__ == name:
                    _teach(value, words)


def _teach(cls: type, words: Mapping[str, str]) -> None:
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member):
            setattr(cls, name, _with_old_keywords(member, words))
    if issubclass(cls, tuple) and set(words.values()) & set(getattr(cls, "_fields", ())):
        cls.__new__ = staticmethod(_with_old_keywords(cls.__new__, words))  # type: ignore[method-assign]
    for old, new in words.items():
        if not hasattr(cls, old):
            setattr(cls, old, vars(cls)[new] if inspect.isfunction(vars(cls).get(new)) else _alias(new))


def _alias(new: str) -> property:
    return property(lambda self: getattr(self, new), lambda self, value: setattr(self, new, value))


@functools.cache
def _as_released(value: Any) -> Any:
    words = WORDS.get(value.__module__, {})
    if inspect.isfunction(value):
        return _with_old_keywords(value, words)
    if not issubclass(value, msgspec.Struct) or not set(words.values()) & set(value.__struct_fields__):
        return value
    make = _with_old_keywords(value, words)

    class Maker(msgspec.StructMeta):  # a Struct's own constructor cannot be replaced
        __call__ = staticmethod(make)
        __signature__ = inspect.signature(make)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, value)

    return Maker(value.__name__, (value,), {})


def _with_old_keywords(function: Callable[..., Any], words: Mapping[str, str]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    parameters = signature.parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    renamed = {old: new for old, new in words.items() if old not in parameters and (new in parameters or takes_any)}
    if not renamed:
        return function

    @functools.wraps(function, updated=())
    def call(*args: Any, **keywords: Any) -> Any:
        return function(*args, **{renamed.get(key, key): value for key, value in keywords.items()})

    olds = {new: old for old, new in renamed.items()}
    released = [each.replace(name=olds.get(each.name, each.name)) for each in parameters.values()]
    call.__signature__ = signature.replace(parameters=released)  # type: ignore[attr-defined]
    return call
