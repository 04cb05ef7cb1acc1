"""Filling orders on a Dask cluster. Dask is an extra, so it is imported only once it is asked for."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from edgesel.core import progress
from edgesel.core.errors import EdgeselError, InputError, gist
from edgesel.evolution.realising import Candidate, Kit, Order

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS, POLL_SECONDS = 5, 0.1


class Cluster:
    kit: Kit

    def __init__(self, client: Client) -> None:
        self.client, self.name = client, f"edgesel-{uuid4().hex}"

    def equipped(self, kit: Kit) -> Cluster:
        """Sends the kit once. The scheduler hands it to workers that join or restart later."""
        from edgesel.evolution.worker import Outfit

        progress.status("sending the model and the data to the cluster")
        self.kit = kit
        self.client.register_plugin(Outfit(kit), self.name)
        return self

    def workers(self) -> list[str]:
        return list(self.client.nthreads()) if self.client.status == "running" else []

    @property
    def size(self) -> int:
        with suppress(OSError):
            return max(1, len(self.workers()))
        return 1

    def realise(self, orders: Sequence[Order], deadline: float) -> list[Candidate]:
        """What the cluster loses is made here: untrained, unless there was no worker to give it to."""
        made: list[Candidate] = []
        while waiting := orders[len(made) :]:
            try:
                workers = self.workers()
                results = self._turn(waiting[: len(workers)], workers, deadline)
            except OSError:
                results = []
            if not results:
                progress.status("the cluster has no worker, so working here")
                made.append(self.kit.fill(waiting[0].within(deadline)))
            for order, result in zip(waiting, results, strict=False):
                late = made and time.monotonic() > deadline  # a copy then stands in, and loses the tie
                made.append(result or (made[0] if late else self.kit.fill(replace(order, seconds=0))))
        return made

    def _turn(self, orders: Sequence[Order], workers: list[str], deadline: float) -> list[Candidate | None]:
        """An order is tied to its worker: started again elsewhere, it would hold up all the others."""
        from edgesel.evolution.worker import fill, packed

        futures = {
            worker: self.client.submit(
                fill, self.name, packed(order.within(deadline)), workers=[worker], pure=False
            )
            for order, worker in zip(orders, workers, strict=False)
        }
        while time.monotonic() < deadline and any(
            worker in futures and not futures[worker].done() for worker in self.workers()
        ):
            time.sleep(POLL_SECONDS)
        return [self._result(worker, future) for worker, future in futures.items()]

    def _result(self, worker: str, future: Any) -> Candidate | None:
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
        if worker not in self.workers():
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
        if not cluster.workers():
            raise InputError(f"The cluster has no worker. Start one with `dask worker {address}`.")
        try:
            yield cluster
        finally:
            with suppress(OSError, ValueError):  # it may be gone, or never have got the kit
                if cluster.workers():
                    client.unregister_worker_plugin(cluster.name)
