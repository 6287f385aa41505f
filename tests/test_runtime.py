"""The cache of machine code, forks, and the limit on BLAS threads."""

import importlib
import multiprocessing
import os
import pkgutil
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numba
import pytest
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from samples import fit, sample
from threadpoolctl import ThreadpoolController, threadpool_limits
from tqdm import tqdm

import npreg
from npreg import blas, compilation, parallel
from npreg.parallel import one_blas_thread

PACKAGE = Path(npreg.__file__).parent
COMPILED = "from npreg.compilation import compiled\n{}\n@compiled\ndef {}: return {}\n"
PLAIN = "import collections\nSTEP = {}\nPair = collections.namedtuple('Pair', '{}')\n"
CALL = (
    "from npreg.caller import caller; from npreg.plain import Pair;"
    "print(caller(Pair(a=1, b=2)), len(caller.stats.cache_hits))"
)


def write_callee(package, value):
    text = COMPILED.format("from npreg.plain import STEP", "callee()", f"{value} + STEP")
    (package / "callee.py").write_text(text)


@pytest.fixture
def package(tmp_path):
    """A small package in which one compiled function calls another, in another file."""
    package = tmp_path / "npreg"
    package.mkdir()
    (package / "__init__.py").touch()
    shutil.copy(PACKAGE / "compilation.py", package)
    (package / "plain.py").write_text(PLAIN.format(10, "a b"))
    write_callee(package, 100)
    text = COMPILED.format("from npreg.callee import callee", "caller(pair)", "callee() + pair.a")
    (package / "caller.py").write_text(text)
    return package


def run(package, script=CALL, **variables):
    """The whole numbers that the script prints, in a new process that imports this copy."""
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", script]
    printed = subprocess.check_output(command, cwd=package.parent, env=env | variables)
    return list(map(int, printed.split()))


def test_machine_code_is_kept_until_what_it_was_made_from_changes(package):
    assert run(package) == [111, 0]
    (package / "plain.py").write_text(PLAIN.format(10, "a b") + "OTHER = 5\n")
    assert run(package) == [111, 1]
    write_callee(package, 200)
    assert run(package) == [211, 0]
    (package / "plain.py").write_text(PLAIN.format(20, "a b"))
    assert run(package) == [221, 0]
    (package / "plain.py").write_text(PLAIN.format(20, "b a"))
    assert run(package) == [221, 0]


def test_an_upgrade_discards_numbas_own_cache(package):
    (package / "compilation.py").write_text("import numba\ncompiled = numba.njit(cache=True)\n")
    assert run(package) == [111, 0]
    left_behind = set(package.rglob("*.nb[ic]"))
    shutil.copy(PACKAGE / "compilation.py", package)
    write_callee(package, 200)
    assert run(package) == [211, 0]
    assert left_behind and not left_behind & set(package.rglob("*.nb[ic]"))


def test_every_compiled_function_is_in_the_key():
    files = set()
    for module in pkgutil.walk_packages(npreg.__path__, "npreg."):
        if module.name != "npreg.sklearn":
            values = vars(importlib.import_module(module.name)).values()
            for loop in filter(numba.extending.is_jitted, values):
                assert isinstance(loop._cache, compilation._Cache), loop
                files.add(Path(loop.py_func.__code__.co_filename))
    assert files and files <= compilation.compiled_sources().keys()


def test_it_works_with_no_folder_to_write_to(package):
    shutil.copytree(
        PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    # Files where the folders should be stop even root, which ignores permissions.
    for marker in list(package.rglob("__init__.py")):
        (marker.parent / "__pycache__").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(package / "plain.py"))
    script = (
        f"{CALL}; import npreg; x = list(range(30));"
        "print(round(npreg.smooth('y ~ x', {'x': x, 'y': [3 * i for i in x]}).fit().params['x']))"
    )
    assert run(package, script, **homes) == [111, 0, 3]
    assert not list(package.parent.rglob("*.nb[ic]"))


def test_it_works_when_the_folder_is_lost_after_import(package):
    spoil = "import npreg.caller, os; c = 'npreg/__pycache__'; os.rmdir(c); open(c, 'w').close();"
    assert run(package, spoil + CALL) == [111, 0]


def blas_threads():
    return {found["num_threads"] for found in ThreadpoolController().select(user_api="blas").info()}


def set_blas_threads(count):
    threadpool_limits(count, "blas")
    with threadpool_limits(count, "blas"):
        pass  # until it has left a context, this thread alone may set a limit


@pytest.fixture
def two_blas_threads():
    importlib.import_module("scipy.linalg")
    before = max(blas_threads(), default=1)
    set_blas_threads(2)
    if blas_threads() != {2}:
        pytest.skip("this BLAS has no threads to limit")
    yield
    set_blas_threads(before)


@contextmanager
def overlapping(look):
    """Two threads inside the limit; the first to enter is the first to leave, and stays alive."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        seen = []
        for thread in (first, second):
            thread.submit(one_blas_thread.__enter__).result()
            seen.append(thread.submit(look).result())
        first.submit(one_blas_thread.__exit__).result()
        seen.append(second.submit(look).result())
        second.submit(one_blas_thread.__exit__).result()
        yield seen, [thread.submit(look).result() for thread in (first, second)]


def test_overlapping_threads_are_limited_and_then_restored(two_blas_threads):
    with overlapping(blas_threads) as (inside, after):
        assert inside == [{1}] * 3
        assert [*after, blas_threads()] == [{2}] * 3
        with threadpool_limits(1, "blas"):
            assert blas_threads() == {1}


def test_a_limit_that_belongs_to_a_thread_is_set_and_restored_by_each(monkeypatch):
    class OpenMP(threading.local):
        internal_api, threading_layer, count = "openblas", "openmp", 4

        def get_num_threads(self):
            return self.count

        def set_num_threads(self, count):
            self.count = count

    library = OpenMP()
    found = blas._find_blas(True)._replace(libraries=[library])
    monkeypatch.setattr(blas, "_find_blas", lambda has_scipy: found)
    with overlapping(library.get_num_threads) as (inside, after):
        assert (inside, after) == ([1, 1, 1], [4, 4])


def test_the_limit_nests_and_survives_an_error(two_blas_threads):
    with pytest.raises(ZeroDivisionError), one_blas_thread:
        assert one_blas_thread(blas_threads)() == blas_threads() == {1}
        raise ZeroDivisionError
    assert blas_threads() == {2}


def test_fits_in_a_pool_leave_blas_as_it_was(two_blas_threads):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: fit("s(x) + s(z)", sample(300, seed)), range(6)))
        assert blas_threads() == {2}


def forks(test):
    test = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")(test)
    return pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")(test)


def holds_in_a_child(claim):
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not claim()))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@contextmanager
def held_by_another_thread(lock):
    taken = threading.Event()

    def hold():
        with lock:
            taken.set()
            time.sleep(0.2)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        taken.wait()
        yield


@forks
@pytest.mark.parametrize(
    "lock",
    [global_compiler_lock, ffi.lib._lock, one_blas_thread.lock, tqdm.get_lock().th_lock],
    ids=["numba", "llvm", "blas", "tqdm"],
)
def test_a_child_inherits_no_held_lock(lock, monkeypatch):
    monkeypatch.setattr(parallel, "SECONDS_BEFORE_PROGRESS", -1)
    add = numba.njit(lambda a, b: a + b)
    add(0.5, 0.5)

    @one_blas_thread
    def use_every_lock():
        return add(*parallel.progress([1, 2], 2, "adding")) == 3

    with held_by_another_thread(lock):
        assert holds_in_a_child(use_every_lock)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(use_every_lock).result(60)


@forks
def test_a_child_inherits_no_half_made_import(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import time\ntime.sleep(0.3)\nis_whole = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, parallel.map_threads(importlib.import_module, ["slow_module"]))
        while "slow_module" not in sys.modules:
            time.sleep(0.001)
        assert holds_in_a_child(lambda: importlib.import_module("slow_module").is_whole)


@forks
@pytest.mark.parametrize("by_the_forking_thread", [False, True])
def test_a_child_inherits_no_limit(two_blas_threads, by_the_forking_thread):
    def is_free():
        return [blas_threads(), one_blas_thread(blas_threads)(), blas_threads()] == [{2}, {1}, {2}]

    if by_the_forking_thread:
        assert one_blas_thread(holds_in_a_child)(is_free)
    else:
        with held_by_another_thread(one_blas_thread):
            assert holds_in_a_child(is_free)
    assert blas_threads() == {2}
