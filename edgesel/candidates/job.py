"""A model and its data, checked against each other and ready to be worked on."""

from dataclasses import dataclass

from torch import nn

from edgesel.data.dataset import Data
from edgesel.graph.channels import Channels
from edgesel.graph.network import Network
from edgesel.graph.space import Space
from edgesel.training.tasks import Task


@dataclass(frozen=True)
class Subject:
    name: str
    module: nn.Module  # edgesel's own copy of what the user gave
    space: Space
    notes: list[str]

    @property
    def channels(self) -> Channels:
        return self.space.channels

    @property
    def original(self) -> Network:
        return self.space.channels.network


@dataclass(frozen=True)
class Job(Subject):
    data: Data
    task: Task
