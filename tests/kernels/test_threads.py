"""The thread pool: order, limits, errors, and safety under threads and fork."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from causalreg.kernels import limit_blas_threads, map_in_threads, reduce_in_threads, split_range


def get_blas_limits():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def run_on_two_threads(function):
    """Run `function` in two tasks that must overlap, so that one of them is in the pool."""
    barrier = threading.Barrier(2, timeout=30)

    def run(_):
        barrier.wait()
        return function()

    return map_in_threads(run, [0, 1])


def list_task_threads():
    def get_thread(_):
        threading.Event().wait(0.002)
        return threading.get_ident()

    return set(map_in_threads(get_thread, range(8)))


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with threadpool_limits(3):
        yield


@pytest.mark.parametrize(("count", "chunk_count"), [(0, 1), (19, 1), (20, 2), (79, 4), (9999, 64)])
def test_split_range_covers_every_index_once(count, chunk_count):
    chunks = split_range(count, 10)
    assert len(chunks) == chunk_count
    assert [index for chunk in chunks for index in range(count)[chunk]] == list(range(count))


def test_results_are_combined_in_order_when_the_first_finishes_last():
    is_last_done = threading.Event()

    def run(letter):
        if letter == "a":
            assert is_last_done.wait(30)
        if letter == "f":
            is_last_done.set()
        return letter

    assert reduce_in_threads(run, "abcdef") == "abcdef"


def test_omp_num_threads_limits_the_pool(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert list_task_threads() == {threading.get_ident()}


def test_threadpoolctl_limits_the_pool():
    with threadpool_limits(1):
        assert list_task_threads() == {threading.get_ident()}


def test_blas_has_one_thread_inside_tasks_and_its_limit_afterwards():
    expected = get_blas_limits()
    assert all(limits <= {1} for limits in run_on_two_threads(get_blas_limits))
    assert get_blas_limits() == expected


def test_tasks_inherit_errstate():
    with np.errstate(divide="raise"):
        assert run_on_two_threads(lambda: np.geterr()["divide"]) == ["raise", "raise"]


def test_an_error_reaches_the_caller_and_restores_blas():
    expected = get_blas_limits()
    with pytest.raises(ZeroDivisionError, match="division by zero"):
        map_in_threads(lambda index: 1 / (index - 5), range(9))
    assert get_blas_limits() == expected


def test_nested_calls_from_many_threads_finish_and_restore_blas():
    def sum_products(factor):
        return reduce_in_threads(
            lambda i: reduce_in_threads(lambda j: factor * i * j, [1, 2]), [1, 3]
        )

    expected = get_blas_limits()
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(sum_products, range(40))) == [12 * index for index in range(40)]
    assert get_blas_limits() == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_forked_during_another_threads_fit_has_a_pool_and_its_blas_limit():
    expected = get_blas_limits()
    run_on_two_threads(int)
    is_limited, is_forked = threading.Event(), threading.Event()

    def hold_limit():
        with limit_blas_threads():
            is_limited.set()
            is_forked.wait(30)

    threading.Thread(target=hold_limit).start()
    is_limited.wait(30)
    process_id = os.fork()
    if not process_id:
        status = 1
        try:
            status = int(get_blas_limits() != expected or run_on_two_threads(int) != [0, 0])
        finally:
            os._exit(status)
    is_forked.set()
    assert os.waitpid(process_id, 0)[1] == 0


def test_split_range_accepts_numpy_integers():
    assert len(split_range(np.int64(100), np.int64(30))) == 2
