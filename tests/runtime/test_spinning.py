import sys
import threading
import time

import pytest
import torch

from octnnunet.runtime import spinning

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems have another OpenMP")
LOOPS = 20
PAUSE_SECONDS = 0.002


def share_spent_spinning():
    """Of the pauses between two threads' loops, by the CPU time of the second."""
    values = torch.zeros(1 << 16)
    before = time.process_time() - time.thread_time()
    for _ in range(LOOPS):
        values.add_(1)
        time.sleep(PAUSE_SECONDS)
    return (time.process_time() - time.thread_time() - before) / (LOOPS * PAUSE_SECONDS)


def idle_teams():
    return {thread for thread in threading.enumerate() if thread.name == "idle team"}


@pytest.fixture
def after_queueing(monkeypatch):
    """Has a governor check once, after the threads have queued for these seconds in all, and returns its teams."""
    governor = spinning._Governor()
    others = idle_teams()
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    monkeypatch.setattr(spinning, "thread_count", lambda: 2)
    monkeypatch.setattr(spinning, "CHECK_SECONDS", 0)
    monkeypatch.setattr(spinning, "CALM_SECONDS", 0.001)
    for name in spinning.USER_SETTINGS:
        monkeypatch.delenv(name, raising=False)

    def check(seconds):
        monkeypatch.setattr(spinning, "_queued_seconds", lambda: seconds)
        governor.adapt()
        time.sleep(0.1)
        return idle_teams() - others

    yield check
    torch.set_num_threads(threads)


def test_threads_stop_spinning_only_while_they_queue_for_cores(after_queueing):
    assert not after_queueing(0)
    [team] = after_queueing(100)
    assert min(share_spent_spinning() for _ in range(3)) < 0.25  # on a busy machine the team may start late
    after_queueing(100)
    team.join(10)
    assert not team.is_alive()


def test_a_users_own_setting_is_left_alone(after_queueing, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    assert not after_queueing(0) and not after_queueing(100)


def test_the_time_in_queues_is_read_for_every_thread(tmp_path, monkeypatch):
    for task, line in {"1": "9 250000000 3\n", "2": "7 500000000 4\n"}.items():
        (tmp_path / task).mkdir()
        (tmp_path / task / "schedstat").write_text(line)
    (tmp_path / "3").mkdir()
    monkeypatch.setattr(spinning, "TASKS", tmp_path)
    assert spinning._queued_seconds() == 0.75
