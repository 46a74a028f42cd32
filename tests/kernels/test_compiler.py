"""When numba is loaded, and where compiled code is cached."""

import importlib
import subprocess
import sys

import numba
import pytest

from causalreg.kernels import select_kernel
from causalreg.kernels.dispatch import MIN_COMPILED_ROWS

CALLER = """
from causalreg.kernels import kernel
from sample_callee import shift

@kernel
def double(value):
    return 2 * shift(value)
"""
CALLEE = """
from causalreg.kernels import kernel

@kernel
def shift(value):
    return value + {offset}
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that imports and compiles the sample kernel, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user_cache"))
    (tmp_path / "sample_caller.py").write_text(CALLER)

    def load(offset=1):
        (tmp_path / "sample_callee.py").write_text(CALLEE.format(offset=offset))
        importlib.invalidate_caches()
        for name in ("sample_caller", "sample_callee"):
            sys.modules.pop(name, None)
        function = importlib.import_module("sample_caller").double
        return select_kernel(function, MIN_COMPILED_ROWS)

    return load


def test_a_small_fit_loads_neither_numba_nor_the_thread_limits(monkeypatch):
    monkeypatch.delenv("CAUSALREG_FORCE_COMPILATION", raising=False)
    program = (
        "import sys, causalreg as cr; "
        "cr.ols('y ~ x', {'y': [1, 3, 2, 5, 4], 'x': [1, 2, 3, 4, 6]}).fit().summary(); "
        "print({'numba', 'llvmlite', 'threadpoolctl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_only_the_first_compilation_shows_progress(load_kernel, capsys):
    assert load_kernel()(3) == 8
    assert "Compiling double" in capsys.readouterr().err
    assert load_kernel()(3) == 8
    assert capsys.readouterr().err == ""


def test_a_change_to_a_callee_invalidates_the_cache(load_kernel):
    assert [load_kernel(offset)(3) for offset in (1, 2)] == [8, 10]


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME applies to Linux")
def test_a_read_only_install_caches_in_the_users_directory(load_kernel, tmp_path):
    (tmp_path / "__pycache__").touch()  # unlike a permission, a file also blocks the superuser
    assert load_kernel()(3) == 8
    assert list((tmp_path / "user_cache").rglob("*.nbc"))


def test_a_kernel_runs_without_any_writable_directory(load_kernel, tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "user_cache").touch()
    assert load_kernel()(3) == 8
