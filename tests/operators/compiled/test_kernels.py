"""The kernel decorators, the compilation cache and the bounds-checked mode."""

import ast
import importlib
import os
import pickle
import pkgutil
import subprocess
import sys
import time
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import operators
from operators.compiled.cache import ORPHAN_AGE_SECONDS
from operators.compiled.kernel import kernel
from operators.compiled.stamp import Stamper, StampError

IMPORTS = """
import enum, typing, numba, numpy as np
from numba.extending import intrinsic, overload, register_model
from operators.compiled.kernel import kernel
"""


class Project:
    """A temporary package named `sample`. Each `run_main` imports it again, as a new process would."""

    def __init__(self, root):
        self.root = root
        self.cache_directory = root / "sample" / "__pycache__"
        (root / "sample").mkdir()
        (root / "sample" / "__init__.py").touch()

    def write_modules(self, **sources):
        for name, source in sources.items():
            (self.root / "sample" / f"{name}.py").write_text(f"{source}\n".replace("IMPORTS", IMPORTS))

    def unload_modules(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def import_main(self):
        self.unload_modules()
        return importlib.import_module("sample.main")

    def compute_stamp(self, source):
        self.write_modules(main=f"IMPORTS\n{source}")
        return Stamper().compute_stamp(self.import_main().run)

    def start_process(self, program, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        return subprocess.Popen(
            [sys.executable, "-B", "-c", program],
            cwd=self.root,
            env=environment | variables,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run_main(self, setup="", **variables):
        """Return the result of `main.run()` in a new process, and whether it came from the cache."""
        program = f"{setup}\nfrom sample.main import run\nprint((run(), bool(run.stats.cache_hits)))"
        output, _ = self.start_process(program, **variables).communicate()
        return ast.literal_eval(output) if output else None

    def list_cache_files(self):
        return {path.name for path in self.cache_directory.iterdir()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    project = Project(tmp_path)
    yield project
    project.unload_modules()


def make_module(expression, parameters=""):
    return f"from operators.compiled.kernel import kernel\n@kernel\ndef run({parameters}): return {expression}"


def find_kernel_definitions():
    for path in Path(operators.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            decorators = [ast.unparse(decorator) for decorator in getattr(node, "decorator_list", ())]
            if any(decorator.partition("(")[0].endswith("kernel") for decorator in decorators):
                yield path, node


def is_integer_power(node):
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)):
        return False
    return type(getattr(node.right, "value", None)) is int and not isinstance(node.left, ast.Constant)


def test_no_kernel_raises_to_an_integer_power():
    """numba compiles that once for all callers, with the first caller's fastmath flags. Write `x ** 2.0`."""
    nodes = [(path.name, node) for path, root in find_kernel_definitions() for node in ast.walk(root)]
    assert len(nodes) > 10_000
    assert [(name, node.lineno) for name, node in nodes if is_integer_power(node)] == []


def test_every_kernel_has_a_distinct_stamp():
    modules = [importlib.import_module(m.name) for m in pkgutil.walk_packages(operators.__path__, "operators.")]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
    assert len(set(map(Stamper().compute_stamp, kernels))) == len(kernels) > 200


@pytest.mark.parametrize(
    ("statement", "prefix"),
    [
        ("from sample.callee import run as get_value, OFFSET", None),
        ("from .callee import run as get_value, OFFSET", None),
        ("lazy from .callee import run as get_value, OFFSET", None),
        ("from . import callee", "callee"),
        ("import sample.callee", "sample.callee"),
        ("lazy import sample.callee", "sample.callee"),
    ],
)
def test_editing_a_callee_or_a_constant_recompiles_the_caller(project, statement, prefix):
    expression = f"{prefix}.run() + {prefix}.OFFSET" if prefix else "get_value() + OFFSET"
    project.write_modules(main=f"{statement}\n{make_module(expression)}")
    for value, offset, is_cached in [(1, 10, False), (1, 10, True), (2, 10, False), (2, 20, False)]:
        project.write_modules(callee=f"OFFSET = {offset}\n{make_module(value)}")
        run = project.import_main().run
        assert (run(), bool(run.stats.cache_hits)) == (value + offset, is_cached)


RETURN_VALUE = "\n@kernel\ndef run(): return VALUE"


@pytest.mark.parametrize(
    ("template", "before", "after"),
    [
        ("VALUE = ?" + RETURN_VALUE, "1", "1.0"),
        ("VALUE = ?" + RETURN_VALUE, "0.0", "-0.0"),
        ("VALUE = (1, ('a', ?))" + RETURN_VALUE, "'b'", "'c'"),
        ("VALUE = np.?(0)" + RETURN_VALUE, "int32", "float32"),
        ("VALUE = np.zeros(5000); VALUE[2500] = ?" + RETURN_VALUE, "1", "2"),
        ("VALUE = np.dtype([('a', 'f8'), (?, 'f8')])" + RETURN_VALUE, "'b'", "'c'"),
        ("VALUE = np.?" + RETURN_VALUE, "sin", "cos"),
        ("class VALUE(typing.NamedTuple): ?" + RETURN_VALUE, "a: int; b: int", "b: int; a: int"),
        ("class VALUE(enum.IntEnum): A = ?" + RETURN_VALUE, "1", "2"),
        ("@kernel(simd=?)\ndef VALUE(): pass" + RETURN_VALUE, "False", "True"),
        ("def helper(): return ?\n@intrinsic\ndef VALUE(context): helper()" + RETURN_VALUE, "1", "2"),
        ("def VALUE(): pass\n@overload(VALUE)\ndef select(): return lambda: ?" + RETURN_VALUE, "1", "2"),
        ("class VALUE(numba.types.Type): pass\n@register_model(VALUE)\nclass Model: size = ?" + RETURN_VALUE, "1", "2"),
        ("@kernel\ndef run(x=?): return x", "1", "2"),
        ("run = kernel((lambda x: lambda: x)(?))", "1", "2"),
        ("VALUE = ?\n@kernel\ndef run(): return (lambda: VALUE)()", "1", "2"),
        ("@kernel\ndef run(): return other()\n@kernel\ndef other(): return run() + ?", "1", "2"),
    ],
)
def test_stamp_changes_with_each_kind_of_dependency(project, template, before, after):
    stamps = [project.compute_stamp(template.replace("?", text)) for text in (before, before, after)]
    assert stamps[0] == stamps[1] != stamps[2]


def test_stamp_ignores_comments_docstrings_line_numbers_and_unrelated_code(project):
    original = "@kernel\ndef run():\n    return 1.5"
    edited = 'UNUSED = 1\n\n@kernel\ndef run():\n    """Docstring."""\n    # Comment.\n    return 1.5'
    assert project.compute_stamp(original) == project.compute_stamp(edited)


def test_stamp_is_independent_of_set_order():
    first, second = frozenset([0, 8]), frozenset([8, 0])
    assert list(first) != list(second)
    assert Stamper().compute_stamp(first) == Stamper().compute_stamp(second)


def test_stamp_of_a_numba_type_class_is_unchanged_by_pickling(project):
    stamp = project.compute_stamp("class VALUE(numba.types.Type): pass" + RETURN_VALUE)
    main = sys.modules["sample.main"]
    pickle.dumps(main.VALUE("name"))
    assert Stamper().compute_stamp(main.run) == stamp


def test_an_unknown_kind_of_value_raises(project):
    with pytest.raises(StampError, match="type object"):
        project.compute_stamp("VALUE = object()" + RETURN_VALUE)


def test_a_kernel_without_a_stamp_runs_uncached(project):
    source = "IMPORTS\nfrom . import callee\n@kernel\ndef run():\n    alias = callee\n    return alias.VALUE"
    for value in (1, 2):
        project.write_modules(main=source, callee=f"VALUE = {value}")
        with pytest.warns(UserWarning, match="not cached: run uses module sample.callee as a value"):
            assert project.import_main().run() == value


def test_a_rebound_global_is_not_cached_under_the_original_stamp(project):
    project.write_modules(main=f"VALUE = 1\n{make_module('x + VALUE', 'x')}")
    main = project.import_main()
    assert main.run(0) == 1
    main.VALUE = 2
    assert main.run(0.0) == 2
    assert project.import_main().run(0.0) == 1


def test_reordering_the_fields_of_an_argument_recompiles(project):
    for fields in ("a: int; b: int", "b: int; a: int"):
        project.write_modules(main=f"IMPORTS\nclass Pair(typing.NamedTuple): {fields}\n{make_module('x.a', 'x')}")
        main = project.import_main()
        assert main.run(main.Pair(a=1, b=2)) == 1


def test_a_kill_during_a_save_does_not_restore_stale_code(project):
    kill_before_rename = "import os, pathlib\npathlib.Path.replace = lambda *_: os._exit(9)"
    project.write_modules(main=make_module(2))
    assert project.run_main() == (2, False)
    project.write_modules(main=make_module(3))
    assert project.run_main(kill_before_rename) is None
    (orphan,) = project.cache_directory.glob("*.tmp")
    os.utime(orphan, (0, time.time() - ORPHAN_AGE_SECONDS - 1))
    assert project.run_main() == (3, False)
    assert project.run_main(kill_before_rename) == (3, True)
    assert len(project.list_cache_files()) == 1


def test_superseded_files_are_deleted_and_others_are_kept(project):
    project.write_modules(main=make_module(1), other=make_module(1))
    project.cache_directory.mkdir()
    suffix = f"{'0' * 24}-{'0' * 24}.nbc"
    mode = f"py{sys.version_info.major}{sys.version_info.minor}"
    kept = {
        f"other-run-{mode}-{suffix}",
        f"main-run-{mode}_checked-{suffix}",
        f"main-run-{mode}-{suffix}.{'0' * 32}.tmp",
        f"main.plain_numba_function-3.{mode}.nbi",
    }
    superseded = {
        f"main-run-{mode}-{suffix}",
        f"main-renamed-{mode}-{suffix}",
        f"deleted-run-{mode}-{suffix}",
        f"main.run-2.{mode}.nbi",
        f"main.run-7.{mode}.nbi",
        f"deleted.run-7.{mode}.nbi",
        f"deleted.run-7.{mode}.nbi.{'0' * 32}.nbc",
    }
    for name in kept | superseded:
        (project.cache_directory / name).write_bytes(pickle.dumps(numba.__version__) + b"cdeleted\nType\n.")
    assert project.import_main().run() == 1
    assert project.list_cache_files() & (kept | superseded) == kept


@pytest.mark.parametrize("contents", [b"", b"cdeleted_module\nType\n."])
def test_an_unreadable_file_is_replaced(project, contents):
    project.write_modules(main=make_module(1))
    project.import_main().run()
    (path,) = project.cache_directory.iterdir()
    path.write_bytes(contents)
    assert project.import_main().run() == 1
    assert path.read_bytes() != contents


@pytest.mark.parametrize("method", ["write_bytes", "unlink"])
def test_a_read_only_directory_does_not_raise(project, monkeypatch, method):
    def deny_access(*_, **__):
        raise PermissionError

    project.write_modules(main=make_module(1))
    project.import_main().run()
    project.write_modules(main=make_module(2))
    monkeypatch.setattr(Path, method, deny_access)
    assert project.import_main().run() == 2


def test_concurrent_processes_keep_each_signature(project):
    project.write_modules(main=make_module("x + x", "x"))
    processes = [project.start_process(f"from sample.main import run; run({x})") for x in (1, 1.5, 1)]
    assert [(process.communicate()[0], process.returncode) for process in processes] == [("", 0)] * 3
    program = "from sample.main import run; print(run(1), run(1.5), len(run.stats.cache_hits))"
    assert project.start_process(program).communicate()[0] == "2 3.0 2\n"


SHARED_SYMBOL_MODULE = """IMPORTS
from operators.compiled.intrinsics import mark_cold

def create_callee(offset):
    @kernel
    def add_offset(x):
        mark_cold()
        return x + offset
    return add_offset

add_one, add_two = create_callee(1), create_callee(2)

@kernel
def call_first(x): return add_one(x)

@kernel
def call_second(x): return add_two(x)
"""


def test_a_cached_kernel_calls_its_own_copy_of_a_callee(project):
    """Two processes give the callees one symbol name. Their results differ by 1, as SIMD copies do by rounding."""
    project.write_modules(main=SHARED_SYMBOL_MODULE)
    for calls, expected in [("call_first(0)", "1"), ("call_second(0)", "2"), ("call_first(0), call_second(0)", "1 2")]:
        output, _ = project.start_process(f"from sample.main import *; print({calls})").communicate()
        assert output.strip() == expected


def test_numba_applies_the_private_compile_options():
    """The tests above cover `_cache`, `_defn`, `_overload_func`, `_handlers` and `_finalize_specific`."""

    def compile_kernel(function, **options):
        dispatcher = kernel(**options)(function)
        dispatcher._cache = numba.core.caching.NullCache()
        dispatcher.compile((numba.float64,))
        return dispatcher, dispatcher.inspect_llvm((numba.float64,))

    _, plain = compile_kernel(lambda x: x + x)
    _, tuned = compile_kernel(lambda x: x + x, inline=True, simd=True)
    markers = ("@_ZN7cpython", "@cfunc.", "alwaysinline", "reassoc")
    assert [marker in plain for marker in markers] == [True, False, False, False]
    assert [marker in tuned for marker in markers] == [False, False, True, True]
    assert compile_kernel(lambda x: np.full(1, x), allocates=True)[0](2.0) == [2.0]
    with pytest.raises(numba.NumbaError, match="NRT"):
        compile_kernel(lambda x: np.full(1, x))


BOUNDS_MODULE = """IMPORTS
from operators.compiled.pointers import call, get_kernel_address, take

@kernel
def get_end(flat, start, shape): return take(flat, start, shape)[1]

@kernel
def read_block(flat, length, index): return take(flat, 0, length)[0][index]

@kernel
def get_shape(flat, shape): return take(flat, 0, shape)[0].shape

@kernel(inline=False)
def clear_element(flat, index): flat[index] = 0.0

@kernel
def call_address(address, flat, index): call(address, (flat, index))

def clear_by_address(flat, index):
    call_address(get_kernel_address(clear_element, numba.float64[::1], numba.int64), flat, index)

def evaluate_expression(expression):
    try:
        return eval(expression)
    except IndexError:
        return "IndexError"
"""


def test_checked_mode_raises_on_out_of_bounds_access(project):
    expected = {
        "get_end(np.ones(6), 2, 4)": 6,
        "get_end(np.ones(6), 6, 0)": 6,
        "get_end(np.ones(6), 3, 4)": "IndexError",
        "get_end(np.ones(6), -1, 4)": "IndexError",
        "get_end(np.ones(6), 3, -1)": "IndexError",
        "get_end(np.ones(6), 0, (2, 3))": 6,
        "get_end(np.ones(6), 1, (2, 3))": "IndexError",
        "get_end(np.ones(6), 0, (-2, -3))": "IndexError",
        "get_end(np.ones((2, 3)), 0, 6)": 6,
        "get_end(np.ones((2, 3)), 0, 7)": "IndexError",
        "get_end(np.ones(0), 5, (2, 3))": 11,
        "get_shape(np.ones(0), (3, 0))": (3, 0),
        "read_block(np.ones(0), 3, 0)": "IndexError",
        "read_block(np.ones(6), 3, 2)": 1.0,
        "read_block(np.ones(6), 3, 3)": "IndexError",
        "clear_by_address(np.ones(6), 5)": None,
        "clear_by_address(np.ones(6), 6)": "IndexError",
    }
    project.write_modules(main=BOUNDS_MODULE)
    program = f"from sample.main import *\nprint({{text: evaluate_expression(text) for text in {list(expected)}}})"
    output, _ = project.start_process(program, NUMBA_BOUNDSCHECK="1").communicate()
    assert ast.literal_eval(output) == expected


def test_checked_and_unchecked_caches_coexist(project):
    project.write_modules(main=make_module(1))
    results = [project.run_main(**variables) for variables in [{}, {"NUMBA_BOUNDSCHECK": "1"}] * 2]
    assert results == [(1, False), (1, False), (1, True), (1, True)]
