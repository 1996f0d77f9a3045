"""Content hashes of what a kernel is compiled from: its bytecode and every value that it references."""

import builtins
import dis
import hashlib
import sys
from collections.abc import Iterator
from enum import Enum
from types import BuiltinFunctionType, CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.core.datamodel import default_manager
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.typing.templates import builtin_registry

_VERSIONS = (sys.version_info[:3], numba.__version__, np.__version__, llvmlite.__version__)
_VERSIONED_PACKAGES = sys.stdlib_module_names | {"numba", "numpy", "llvmlite"}
"""Packages that `_VERSIONS` covers. Their functions and classes are identified by name."""

_SCALAR_TYPES = {type(None), type(...), bool, int, float, complex, str, bytes, range}
_CLASS_METADATA = {"__doc__", "__firstlineno__", "__dict__", "__weakref__", "__annotate_func__", "_abc_impl"}
_CLASS_CACHES = {"__slotnames__", "__annotations_cache__"}
"""Attributes that Python adds to a class at run time, for example when an instance is first pickled."""
_CONSTANT_OPCODES = frozenset(dis.hasconst)
_CACHE, _EXTENDED_ARG, _IMPORT_NAME, _LOAD_ATTR, _LOAD_GLOBAL = (
    dis.opmap[name] for name in ("CACHE", "EXTENDED_ARG", "IMPORT_NAME", "LOAD_ATTR", "LOAD_GLOBAL")
)


class StampError(Exception):
    """A kernel depends on a value whose changes a stamp could not detect."""


class _Node(NamedTuple):
    """A function or class in the dependency graph. `digest` excludes the contents of `dependencies`."""

    digest: bytes
    dependencies: list[Any]


class Stamper:
    """Computes stamps. It reads each function's globals once, as numba does when it compiles."""

    def __init__(self) -> None:
        self._nodes: dict[Any, _Node] = {}

    def compute_stamp(self, value: Any) -> str:
        """Hash `value` and its transitive dependencies, which may be cyclic. Raises `StampError`."""
        queue: list[Any] = []
        digest = hashlib.sha256(repr((_VERSIONS, _describe_value(value, queue))).encode())
        indexes: dict[Any, int] = {}
        for definition in queue:
            if definition not in indexes:
                indexes[definition] = len(indexes)
                node = self._get_node(definition)
                digest.update(node.digest)
                queue += node.dependencies
        digest.update(repr([indexes[definition] for definition in queue]).encode())
        return digest.hexdigest()[:24]

    def _get_node(self, definition: Any) -> _Node:
        if definition not in self._nodes:
            dependencies: list[Any] = []
            describe = _describe_class if isinstance(definition, type) else _describe_function
            description = definition.__module__, definition.__qualname__, describe(definition, dependencies)
            self._nodes[definition] = _Node(hashlib.sha256(repr(description).encode()).digest(), dependencies)
        return self._nodes[definition]


def _is_versioned(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _VERSIONED_PACKAGES


def _describe_value(value: Any, dependencies: list[Any]) -> Any:
    """Return data whose `repr` identifies `value`, and append its functions and classes to `dependencies`."""
    if type(value) in _SCALAR_TYPES:
        return value
    match value:
        case Dispatcher():
            dependencies.append(value.py_func)
            return "dispatcher", _describe_value((value.targetoptions, value.locals), dependencies)
        case _Intrinsic():
            return "intrinsic", _describe_value((value._defn, value._prefer_literal), dependencies)
        case FunctionType() | type():
            if not _is_versioned(value.__module__):
                dependencies.append(value)
            return "definition", value.__module__, value.__qualname__
        case tuple() | list():
            return [_describe_value(item, dependencies) for item in (type(value), *value)]
        case set() | frozenset():
            return "set", sorted(repr(_describe_value(item, dependencies)) for item in value)
        case dict():
            return "dict", [_describe_value(item, dependencies) for item in value.items()]
        case slice():
            return "slice", _describe_value((value.start, value.stop, value.step), dependencies)
        case Enum():
            return "enum", _describe_value((type(value), value.name, value.value), dependencies)
        case np.dtype():
            return "dtype", repr(value)
        case np.ndarray() | np.generic() if not value.dtype.hasobject:
            contents = hashlib.sha256(value.tobytes()).digest()
            return type(value).__name__, repr(value.dtype), value.shape, value.strides, contents
        case numba.types.Type():
            return "type", value.name, _describe_value((type(value), value.key), dependencies)
        case ir.Type():
            return "llvm type", str(value)
        case ModuleType() if _is_versioned(value.__name__):
            return "module", value.__name__
        case BuiltinFunctionType() if _is_versioned(value.__module__):
            return "builtin", value.__module__, value.__qualname__
        case _ if callable(value) and value is vars(np).get(getattr(value, "__name__", "")):
            return "numpy", value.__name__  # type: ignore[union-attr]
    raise StampError(f"a value of type {type(value).__qualname__} cannot be hashed: {value!r:.80}")


def _describe_class(cls: Any, dependencies: list[Any]) -> Any:
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _describe_value((cls._fields, cls._field_defaults), dependencies)  # type: ignore[attr-defined]
    if issubclass(cls, Enum):
        return _describe_value((cls.__bases__, dict(cls.__members__)), dependencies)
    ignored = _CLASS_METADATA | _CLASS_CACHES
    attributes = {name: value for name, value in vars(cls).items() if name not in ignored}
    data_model = default_manager._handlers.get(cls)
    return _describe_value((cls.__bases__, attributes, data_model), dependencies)


def _describe_function(function: FunctionType, dependencies: list[Any]) -> Any:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    values = function.__defaults__, function.__kwdefaults__, cells, _find_overloads(function)
    code = _describe_code(function.__code__, function.__globals__, dependencies)
    return code, _describe_value(values, dependencies)


def _find_overloads(function: FunctionType) -> list[Any]:
    """Return the implementations that `numba.extending.overload` registered for `function`."""
    return [
        getattr(template, "_overload_func", template)
        for value, numba_type in builtin_registry.globals
        if value is function
        for template in numba_type.templates
    ]


def _describe_code(code: CodeType, namespace: dict[str, Any], dependencies: list[Any]) -> Any:
    """Describe constants by value, not index, so that a docstring has no effect."""
    instructions = list(_decode_instructions(code))
    operands = []
    for index, (opcode, argument) in enumerate(instructions):
        if opcode in _CONSTANT_OPCODES:
            instructions[index] = opcode, 0
            constant = code.co_consts[argument]
            if isinstance(constant, CodeType):
                operands.append(_describe_code(constant, namespace, dependencies))
            else:
                operands.append(_describe_value(constant, dependencies))
        elif opcode == _LOAD_GLOBAL:
            value = _resolve_global(namespace, code.co_names[argument >> 1])
            while isinstance(value, ModuleType) and not _is_versioned(value.__name__):
                index += 1
                if instructions[index][0] != _LOAD_ATTR:
                    raise StampError(f"{code.co_qualname} uses module {value.__name__} as a value")
                value = _resolve_attribute(value, code.co_names[instructions[index][1] >> 1])
            operands.append(_describe_value(value, dependencies))
        elif opcode == _IMPORT_NAME:
            raise StampError(f"{code.co_qualname} contains an import statement")
    parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    variadic_flags = code.co_flags & 0b1100
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return instructions, operands, parameters, variadic_flags, names, code.co_exceptiontable


def _decode_instructions(code: CodeType) -> Iterator[tuple[int, int]]:
    """Yield opcodes and arguments, many times faster than `dis.get_instructions`."""
    high_bits = 0
    for opcode, argument in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if opcode == _EXTENDED_ARG:
            high_bits = (high_bits | argument) << 8
        elif opcode != _CACHE:
            yield opcode, high_bits | argument
            high_bits = 0


def _resolve_global(namespace: dict[str, Any], name: str) -> Any:
    if name not in namespace:
        return _resolve_attribute(builtins, name)
    if isinstance(namespace[name], LazyImportType):
        # numba also reads the dictionary directly, and cannot type the proxy.
        namespace[name] = namespace[name].resolve()
    return namespace[name]


def _resolve_attribute(module: ModuleType, name: str) -> Any:
    try:
        return getattr(module, name)
    except AttributeError:
        raise StampError(f"{name} is not defined in {module.__name__}") from None
