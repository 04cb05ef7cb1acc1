"""What a good engineer gets from today's tools in the same time, with none of edgesel's methods.

In order of promise: onnxruntime's INT8 at each resolution, Torch-Pruning with distillation from deep
cuts to light ones, distillation alone on smaller inputs, and onnxsim's calibrated pruning.
Every try is scored on val as an ONNX file.
"""

import copy
import json
import math
import platform
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import onnxsim
import torch
import torch.nn.functional as F
import torch_pruning

from edgesel.data.reading import open_data
from edgesel.models.sources import load_model
from edgesel.onnx_io.running import Runtime
from edgesel.training.augmentation import augmented
from edgesel.training.supervised import mixed_precision

from onnxruntime import quantization  # isort: skip  (edgesel turns telemetry off first)

CALIBRATION_IMAGES = 64
SATURATES = platform.machine() == "x86_64" and "vnni" not in Path("/proc/cpuinfo").read_text()
# Share of channels removed, share of the input's side, isomorphic or uniform, peak rate, share of the budget.
CUTS = (
    (0.8, 2 / 7, False, 3e-3, 0.25),
    (0.5, 4 / 7, False, 1e-3, 0.25),
    (0.25, 6 / 7, True, 3e-4, 0.25),
    (0.125, 1, False, 1e-4, 0.2),
)
DEEPER = ((0.8, 3 / 14, False, 3e-3, 0.25), (0.9, 2 / 7, False, 3e-3, 0.25))  # if the deepest cut passes
TUNING = (1e-4, 0.1)  # the peak rate and the share of the budget, for an uncut model on a smaller input
LOOKS = {0.15: 12, 0.5: 4}  # a cut that is this many points down after this share of its time is given up


class Images(quantization.CalibrationDataReader):
    def __init__(self, batch):
        self.feeds = ({"input": np.ascontiguousarray(image[None])} for image in batch)

    def get_next(self):
        return next(self.feeds, None)


def accuracy(path, split, preprocessing):
    singly = (split.inputs(np.array([index]), preprocessing) for index in range(len(split)))
    predicted = [outputs[0].argmax() for outputs in Runtime(onnx.load(path)).map(singly)]
    return 100 * float(np.mean(predicted == split.labels))


def on_shortcuts(module, example):
    """The convolutions whose outputs are added to another's."""
    graph, found = torch_pruning.DependencyGraph().build_dependency(module, example), []
    for group in graph.get_all_groups(root_module_types=[torch.nn.Conv2d]):
        makers = {
            link.target.module
            for link, _ in group
            if isinstance(link.target.module, torch.nn.Conv2d)
            and graph.is_out_channel_pruning_fn(link.handler)
        }
        found += makers if len(makers) > 1 else ()
    return found


class Peer:
    def __init__(self, model, data, folder, seconds):
        self.deadline, self.seconds, self.folder = time.monotonic() + seconds, seconds, folder
        self.source, self.data, self.tries = load_model(model), open_data(data), []
        self.side, self.random = self.source.preprocessing.size[0], np.random.default_rng(0)
        self.taught = None

    def at(self, side):
        return self.source.preprocessing.at((side, side))

    def images(self, indices, side):
        return self.data.train.inputs(indices, self.at(side))[0]

    def sample(self, side):
        return self.images(self.random.permutation(len(self.data.train))[:CALIBRATION_IMAGES], side)

    def export(self, module, name, side):
        path = self.folder / f"{name}.onnx"
        example = (torch.zeros(1, 3, side, side),)
        torch.onnx.export(
            module.eval(), example, path, input_names=["input"], external_data=False, verbose=False
        )
        return path

    def score(self, path, side, precision):
        """Points lost. The first file to be scored is the original."""
        val = accuracy(path, self.data.val, self.at(side))
        self.tries.append({"file": path.name, "side": side, "precision": precision, "val_accuracy": val})
        print(
            f"{path.name}: {val:.2f} on val, {self.deadline - time.monotonic():.0f} s left", file=sys.stderr
        )
        return self.tries[0]["val_accuracy"] - val

    def quantised(self, path, side):
        prepared, small = path.with_suffix(".prepared.onnx"), path.with_suffix(".int8.onnx")
        quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
        uint8 = quantization.QuantType.QUInt8
        quantization.quantize_static(
            prepared,
            small,
            Images(self.sample(side)),
            per_channel=True,
            activation_type=uint8,
            reduce_range=SATURATES,
        )
        prepared.unlink()
        return small

    def score_both(self, path, side):
        drop = self.score(path, side, "fp32")
        return min(drop, self.score(self.quantised(path, side), side, "int8")) if drop < 3 else drop

    def sides(self):
        return range(self.side, self.side // 4, -max(4, self.side // 14))

    def lower_resolutions(self):
        for side in self.sides():
            if self.score_both(self.export(self.source.module, f"resized-{side}", side), side) > 1.5:
                return

    def calibrated_pruning(self):
        feeds = [{"input": np.ascontiguousarray(image[None])} for image in self.sample(self.side)[:16]]
        pruned = onnxsim.apply_structured_wanda_pruning(
            onnx.load(self.folder / self.tries[0]["file"]), feeds, sparsity=0.125
        )
        del pruned.graph.value_info[:]  # it leaves the old shapes
        onnx.save(pruned, path := self.folder / "onnxsim.onnx")
        self.score_both(path, self.side)

    @torch.no_grad()
    def teach(self):
        teacher, order = (
            self.source.module.to(memory_format=torch.channels_last),
            np.arange(len(self.data.train)),
        )
        with mixed_precision(torch.device("cpu")):
            batches = np.array_split(order, max(1, len(order) * self.side**2 // 500_000))
            self.taught = torch.cat(
                [teacher(torch.from_numpy(self.images(some, self.side))).float() for some in batches]
            )

    def pruned(self, share, side, isomorphic, spare_shortcuts=False):
        student = copy.deepcopy(self.source.module)
        if not share:
            return student
        head = [module for module in student.modules() if isinstance(module, torch.nn.Linear)][-1:]
        importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)
        settings = {
            "pruning_ratio": share,
            "round_to": 8,
            "isomorphic": isomorphic,
            "global_pruning": isomorphic,
        }
        example = torch.zeros(1, 3, side, side)
        ignored = head + (on_shortcuts(student, example) if spare_shortcuts else [])
        torch_pruning.pruner.BasePruner(
            student, example, importance, ignored_layers=ignored, **settings
        ).step()
        try:
            student(example)
        except RuntimeError:  # it cannot follow a shortcut that pads, so an engineer would prune around it
            if spare_shortcuts:
                raise
            return self.pruned(share, side, isomorphic, spare_shortcuts=True)
        return student.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def glance(self, student, side):
        """Points lost on a few val images."""
        some = self.random.permutation(len(self.data.val))[:200]
        found = student.eval()(torch.from_numpy(self.data.val.inputs(some, self.at(side))[0])).argmax(1)
        return self.tries[0]["val_accuracy"] - 100 * np.mean(found.numpy() == self.data.val.labels[some])

    def distil(self, student, side, rate, seconds):
        optimizer = torch.optim.Adam(student.parameters(), rate, fused=True)
        began, looks = time.monotonic(), dict(LOOKS)
        # PyTorch's bfloat16 is faster for dense convolutions, and slower for depthwise ones.
        dense = all(getattr(module, "groups", 1) == 1 for module in student.modules())
        while (done := (time.monotonic() - began) / seconds) < 1:
            due = looks and done > min(looks)
            if due and self.glance(student, side) > looks.pop(min(looks)) * (1 + rate * 1000):
                return False
            optimizer.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * done)) / 2
            some = self.random.integers(len(self.data.train), size=16)
            with mixed_precision(torch.device("cpu")) if dense else nullcontext():
                logits = student.train()(augmented(torch.from_numpy(self.images(some, side)), "flip")).float()
            soft = F.kl_div(
                F.log_softmax(logits / 4, 1), F.softmax(self.taught[some] / 4, 1), reduction="batchmean"
            )
            optimizer.zero_grad()
            (16 * soft + F.cross_entropy(logits, torch.tensor(self.data.train.labels[some]))).backward()
            optimizer.step()
        return True

    def passes(self, share, scale, isomorphic, rate, portion, suffix=""):
        side, left = 4 * round(self.side * scale / 4), self.deadline - time.monotonic()
        if left < 0.05 * self.seconds:
            return False
        try:
            student = self.pruned(share, side, isomorphic)
        except (RuntimeError, IndexError) as error:
            print(f"Torch-Pruning failed at {share:.0%}: {str(error).splitlines()[0]}", file=sys.stderr)
            return False
        if not self.distil(student, side, rate, min(left, portion * self.seconds)):
            return False
        student = student.to(memory_format=torch.contiguous_format)
        return self.score_both(self.export(student, f"pruned-{share:.0%}-{side}{suffix}", side), side) <= 1

    def sides_that_failed(self):
        passed = [
            each["side"]
            for each in self.tries
            if self.tries[0]["val_accuracy"] - each["val_accuracy"] <= 1 + 1e-6
        ]
        return [side for side in self.sides() if side < min(passed)]

    def tuned_resolutions(self):
        """Distillation alone, from the largest size that failed without it, for as long as it helps."""
        for side in self.sides_that_failed():
            if not self.passes(0, side / self.side, False, *TUNING):
                return

    def longer_tuning(self):
        """Whatever time is left goes to the largest size that still fails."""
        portion = (self.deadline - time.monotonic()) / self.seconds
        if portion > TUNING[1] and (sides := self.sides_that_failed()):
            self.passes(0, sides[0] / self.side, False, TUNING[0], portion, "-longer")

    def torch_pruning(self):
        first_to_pass = next((cut for cut in CUTS if self.passes(*cut)), None)  # every later cut is slower
        for cut in DEEPER if first_to_pass == CUTS[0] else ():
            self.passes(*cut)


def peer_tries(model, data, folder: Path, seconds):
    """Each try's file, side, precision and val accuracy, the original first. No timing is kept."""
    kept = folder / "tries.json"
    if not kept.exists():
        folder.mkdir(parents=True, exist_ok=True)
        peer = Peer(model, data, folder, seconds)
        peer.lower_resolutions()
        peer.calibrated_pruning()
        peer.teach()
        peer.torch_pruning()
        peer.tuned_resolutions()
        peer.longer_tuning()
        kept.write_text(json.dumps(peer.tries))
    return json.loads(kept.read_text())
