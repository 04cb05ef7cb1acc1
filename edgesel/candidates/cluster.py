"""Building candidates on a Dask cluster. Dask is an extra, so it is imported only once it is asked for."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from edgesel.candidates.builder import Builder, Candidate, Failure, Request
from edgesel.core import clock, progress
from edgesel.core.errors import EdgeselError, InputError, gist

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS, POLL_SECONDS = 5, 0.1


class Cluster:
    builder: Builder

    def __init__(self, client: Client) -> None:
        self.client, self.name = client, f"edgesel-{uuid4().hex}"

    def given(self, builder: Builder) -> Cluster:
        """Sends the builder once. The scheduler hands it to workers that join or restart later."""
        from edgesel.candidates.worker import WorkerState

        progress.status("sending the model and the data to the cluster")
        self.builder = builder
        self.client.register_plugin(WorkerState(builder), self.name)
        return self

    def addresses(self) -> list[str]:
        return list(self.client.nthreads()) if self.client.status == "running" else []

    @property
    def workers(self) -> int:
        with suppress(OSError):
            return max(1, len(self.addresses()))
        return 1

    def build_all(self, requests: Sequence[Request], deadline: float) -> list[Candidate | Failure]:
        """What the cluster loses is built here: untrained, unless there was no worker to give it to."""
        built: list[Candidate | Failure] = []
        while waiting := requests[len(built) :]:
            try:
                workers = self.addresses()
                results = self._turn(waiting[: len(workers)], workers, deadline)
            except OSError:
                results = []
            if not results:
                progress.status("the cluster has no worker, so working here")
                built.append(self.builder.build(waiting[0].within(deadline)))
            for request, result in zip(waiting, results, strict=False):
                if not result and built and clock.now() > deadline:
                    result = Failure("")  # there is no time for it, which is nobody's fault
                built.append(result or self.builder.build(replace(request, seconds=0)))
        return built

    def _turn(
        self, requests: Sequence[Request], workers: list[str], deadline: float
    ) -> list[Candidate | Failure | None]:
        """A request is tied to its worker: started again elsewhere, it would hold up all the others."""
        from edgesel.candidates.worker import build, packed

        futures = {
            worker: self.client.submit(
                build, self.name, packed(request.within(deadline)), workers=[worker], pure=False
            )
            for request, worker in zip(requests, workers, strict=False)
        }
        while clock.now() < deadline and any(
            worker in futures and not futures[worker].done() for worker in self.addresses()
        ):
            time.sleep(POLL_SECONDS)
        return [self._result(worker, future) for worker, future in futures.items()]

    def _result(self, worker: str, future: Any) -> Candidate | Failure | None:
        from distributed import KilledWorker

        try:
            if future.status in ("finished", "error"):
                return future.result(CONNECT_SECONDS + 60)
        except KilledWorker, OSError:
            pass
        except EdgeselError:
            raise
        except Exception as error:
            raise EdgeselError(
                f"The worker {worker} failed ({gist(error)}). It needs the same versions of edgesel "
                "and PyTorch as this machine, and any module that --metric imports."
            ) from error
        future.cancel()
        if worker not in self.addresses():
            progress.note(f"The worker {worker} was lost, and its task with it. The search goes on.")
        return None


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask. Install it with `pip install distributed`.") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({gist(error)}). "
            "Start one with `dask scheduler`, and pass the address that it prints."
        ) from error
    with client:
        cluster = Cluster(client)
        if not cluster.addresses():
            raise InputError(f"The cluster has no worker. Start one with `dask worker {address}`.")
        try:
            yield cluster
        finally:
            with suppress(OSError, ValueError):  # it may be gone, or never have got the builder
                if cluster.addresses():
                    client.unregister_worker_plugin(cluster.name)
