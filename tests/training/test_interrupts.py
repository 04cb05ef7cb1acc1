"""Ctrl-C ends a command with its advice, wherever it lands."""

import click
import pytest
import torch
from click.testing import CliRunner

from edgesel.cli import inspect
from edgesel.cli.main import main
from edgesel.core.errors import InputError
from edgesel.core.interrupts import interruptible
from edgesel.training.depthwise import FastDepthwise
from edgesel.training.resuming import resumable


def test_while_pytorch_has_the_mode_off_its_stack(monkeypatch):
    pop = torch.overrides._pop_mode

    def interrupted():
        monkeypatch.undo()
        pop()
        raise KeyboardInterrupt

    weight = torch.ones(1, requires_grad=True)
    loss = weight.sum()
    monkeypatch.setattr(torch.overrides, "_pop_mode", interrupted)
    with pytest.raises(KeyboardInterrupt), FastDepthwise():
        torch.autograd.grad(loss, weight)


def wrapped_twice():
    try:
        try:
            raise KeyboardInterrupt
        finally:
            raise RuntimeError("the clean-up failed")
    except RuntimeError as error:
        raise InputError("The model fails.") from error


def test_wrapped_in_other_errors(monkeypatch, tmp_path):
    def training():
        with resumable(tmp_path, {}, resume=False):
            wrapped_twice()

    for work, message in ((wrapped_twice, "Interrupted.\n"), (training, "Interrupted. Repeat the command")):
        monkeypatch.setattr(inspect, "command", click.command("inspect")(work))
        run = CliRunner().invoke(main, ["inspect"])
        assert run.exit_code == 130 and run.stderr.startswith(message)


def test_other_errors_pass():
    with pytest.raises(ZeroDivisionError), interruptible():
        _ = 1 / 0
