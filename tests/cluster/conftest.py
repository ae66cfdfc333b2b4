import time
from contextlib import contextmanager

import pytest


@contextmanager
def _local_client(n_workers, processes):
    distributed = pytest.importorskip("distributed")
    # With no dashboard the scheduler still serves its health page, by default on a fixed port.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_kwargs": scheduler}
    options |= {"processes": processes, "threads_per_worker": 1, "silence_logs": 100}
    # Some time after a worker dies, Dask stops its nanny if it happens to be down again.
    patient = {"distributed.deploy.lost-worker-timeout": "1h"}
    # A client that closes before its worker's own client leaves this setting behind.
    restored = {"scheduler": None}
    with (
        pytest.importorskip("dask").config.set(patient | restored),
        distributed.LocalCluster(n_workers=n_workers, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def in_this_process():
    """Starts a cluster of so many workers that are threads, and so see the emulator."""
    return lambda n_workers: _local_client(n_workers, processes=False)


@pytest.fixture(scope="module")
def _cluster():
    """Two worker processes on loopback. A nanny starts another when one dies."""
    with _local_client(2, processes=True) as client:
        yield client


@pytest.fixture
def client(_cluster):
    """The cluster's client. The test fails if it leaves anything on the workers."""
    _cluster.wait_for_workers(2, timeout=60)
    yield _cluster

    def leftovers(dask_worker):
        import gc
        import threading

        threads = [x.name for x in threading.enumerate() if x.name.startswith("gpustump")]
        shards = [x for x in gc.get_objects() if type(x).__name__ == "Partition"]
        return [*map(str, dask_worker.state.tasks), *threads, *map(repr, shards)]

    for _ in range(100):
        if not any((left := _cluster.run(leftovers)).values()):
            return
        time.sleep(0.1)
    pytest.fail(f"left on the workers: {left}")
