import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cpu.operands import normal, whole
from numpy.testing import assert_array_equal

import tenplug as tp
import tenplug.nn.functional as F
from tenplug_cpu._machine import cgroup_quotas

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads or sets Linux state")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"OMP_NUM_THREADS": "5,2"}, "5"),
        ({"OMP_NUM_THREADS": "5", "TENPLUG_NUM_THREADS": " 7 "}, "7"),
        ({"OMP_NUM_THREADS": "5", "TENPLUG_NUM_THREADS": ""}, "5"),
    ],
)
def test_the_environment_sets_the_thread_count(variables, expected, python):
    assert python("print(tp.get_num_threads())", **variables) == expected


@linux_only
def test_one_allowed_core_means_one_thread(python):
    core = min(os.sched_getaffinity(0))
    assert python(f"os.sched_setaffinity(0, [{core}]); print(tp.get_num_threads())") == "1"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, [2]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        (
            "0::/pod/app",
            {"pod/app/cpu.max": "800000 100000", "pod/cpu.max": "50000 100000"},
            [8, 1],
        ),
        ("0::/the/hosts/path", {"cpu.max": "250000 100000"}, [3]),
        (
            "4:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            [2],
        ),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        ("", {}, []),
    ],
)
def test_cgroup_quotas(membership, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(tmp_path)) == expected


def test_results_do_not_depend_on_the_thread_count():
    def results():
        x = tp.asarray(normal(8, 16, 24, 24), requires_grad=True)
        weight = tp.asarray(normal(20, 16, 3, 3), requires_grad=True)
        scale = tp.asarray(normal(24), requires_grad=True)
        y = F.batch_norm(F.conv2d(x, weight, padding=1), None, None, training=True)
        y = F.gelu(F.layer_norm(F.scaled_dot_product_attention(y, y, y), (24,), scale))
        rows = tp.reshape(y, (-1, 288))
        loss = tp.sum(tp.tanh(rows[:5] @ rows.mT)) + tp.sum(tp.sin(rows.mT @ rows))
        loss.backward()
        return [t.numpy() for t in (loss.detach(), x.grad, weight.grad, scale.grad)]

    expected = results()
    for threads in (1, 2, 7):
        tp.set_num_threads(threads)
        for actual, wanted in zip(results(), expected, strict=True):
            assert_array_equal(actual, wanted)


@linux_only
def test_a_wide_pool_wakes_from_sleep_and_keeps_its_affinity(python):
    script = """
        tp.set_num_threads(23)
        x = tp.ones((2**21,))
        for turn in range(20):
            assert (x + turn).sum().item() == 2**21 * (turn + 1)
            time.sleep(0.003)
        time.sleep(0.1)
        threads = [int(name) for name in os.listdir("/proc/self/task")]
        print(len(threads) >= 23, len({frozenset(os.sched_getaffinity(each)) for each in threads}))
    """
    assert python(script) == "True 1"


@linux_only
def test_workers_that_lose_their_cores_finish_and_keep_their_affinity(python):
    script = """
        import subprocess, sys
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        tp.set_num_threads(4)
        x = tp.ones((400, 400))
        spin = f"import os\\nwhile os.getppid() == {os.getpid()}: pass"
        with subprocess.Popen([sys.executable, "-S", "-c", spin]) as busy:
            totals = {(x @ x).sum(0).max().item() for _ in range(100)}
            busy.kill()
        time.sleep(0.1)
        tasks = [f"/proc/self/task/{name}" for name in os.listdir("/proc/self/task")]
        pool = [task for task in tasks if open(f"{task}/comm").read() == "tenplug-pool\\n"]
        masks = [os.sched_getaffinity(int(os.path.basename(task))) for task in pool]
        print(totals, masks == [os.sched_getaffinity(0)] * 3)
    """
    assert python(script) == "{160000.0} True"


def test_many_callers_share_the_pool():
    def work(seed):
        array = whole(200, 200, seed=seed)
        x = tp.asarray(array)
        return all(
            (x @ x + x).numpy().tobytes() == (array @ array + array).tobytes() for _ in range(20)
        )

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(work, range(8)))


def test_a_long_kernel_lets_other_threads_run():
    x, go, ran = tp.ones((400, 400)), threading.Event(), []
    x @ x
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on, the GIL changes hands only when it is given up.
    try:
        other.start()
        go.set()
        for _ in range(2000):
            if not ran:
                x @ x
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


@linux_only
def test_an_idle_pool_sleeps(python):
    script = """
        from pathlib import Path
        x = tp.ones((500, 500))
        x @ x
        tasks = Path("/proc/self/task").iterdir()
        workers = [task for task in tasks if (task / "comm").read_text() == "tenplug-pool\\n"]
        while any("(sleeping)" not in (task / "status").read_text() for task in workers):
            time.sleep(0.01)
        time.sleep(0.1)
        def switches():
            return [(task / "status").read_text().partition("voluntary")[2] for task in workers]
        before = switches()
        time.sleep(0.2)
        print(len(workers), switches() == before)
    """
    assert python(script, TENPLUG_NUM_THREADS="3") == "2 True"


def test_fork_while_another_thread_computes(python):
    script = """
        x = tp.ones((300, 300))
        def total():
            return tp.sum(x @ x).item()
        def keep_busy():
            while True:
                total()
        total()
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(10):
            if not (child := os.fork()):
                os._exit(total() != 300**3)
            print(os.waitpid(child, 0)[1], end="")
    """
    assert python(script, TENPLUG_NUM_THREADS="3") == "0" * 10


def test_exit_with_daemon_threads_in_kernels_and_work_queued(python):
    script = """
        x = tp.ones((300, 300), requires_grad=True)
        graph = tp.sum(x @ x)
        def compute():
            while True:
                x @ x
        def wait():
            with hal.Stream():
                while True:
                    (x @ x).detach().numpy()
        for work in (compute, compute, wait):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
        with hal.Stream():
            for _ in range(500):
                x @ x
        print("done")
    """
    assert [python(script, TENPLUG_NUM_THREADS="3") for _ in range(3)] == ["done"] * 3
