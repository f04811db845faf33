"""What a real framework may not do to the program that uses it. `program` fails on any stderr."""

import pytest

import tenplug as tp

pytestmark = pytest.mark.usefixtures("real")


def test_tensors_are_the_frameworks_own(real):
    native = (tp.ones(3) + 1)._handle.cell.read(0, 3, tp.float32).native
    assert type(native).__module__.partition(".")[0] == real


def test_the_process_is_left_as_it_was_found(program):
    output = program(
        """
        import logging, os, signal

        caught = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, frame: caught.append(signal.Signals(number).name))
        before = dict(os.environ)

        x = tp.ones((1, 1, 300, 300), requires_grad=True)
        tp.nn.functional.conv2d(x, x[..., :2, :2]).exp().sum().backward()
        assert x.grad.sum().item() > 0

        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
        ours = ("OMP_NUM_THREADS", "TF_CPP_MIN_LOG_LEVEL", "GLOG_v", "GLOG_minloglevel")
        assert all(os.environ.get(name) == before.get(name) for name in ours)
        assert not logging.root.handlers
        assert np.float32(1e-38) / np.float32(100) > 0, "subnormals are flushed"
        print(*caught)
        """
    )
    assert output == "SIGINT SIGTERM"


def test_it_works_beside_the_users_own_use_of_the_framework(program, real):
    output = program(
        f"""
        import threading, {real}

        thread = threading.Thread(target=lambda: print((tp.arange(4.0) * 2).tolist()))
        thread.start()
        thread.join()
        """,
        TF_CPP_MIN_LOG_LEVEL="3",
        GLOG_v="3",
        GLOG_minloglevel="2",
    )
    assert output == "[0.0, 2.0, 4.0, 6.0]"


def test_a_fork_works_before_the_first_op_and_is_refused_after_it(program, real):
    output = program(
        f"""
        import os, signal, warnings

        def in_a_child():
            if not (child := os.fork()):
                signal.alarm(60)
                try:
                    print((tp.ones((512, 512)) @ tp.ones((512, 512))).max().item(), flush=True)
                except tp.BackendError as error:
                    print("spawn" in str(error), flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        warnings.filterwarnings("ignore", ".* use of fork", DeprecationWarning)
        tp.use({real!r})
        in_a_child()
        tp.ones(3).sum().item()
        in_a_child()
        """
    )
    assert output.split() == ["512.0", "True"]
