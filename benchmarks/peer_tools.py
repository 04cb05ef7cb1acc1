"""What a good engineer gets from today's tools in the same time, with none of edgesel's methods.

In order of promise: onnxruntime's INT8 at each resolution, Torch-Pruning with distillation from deep
cuts to light ones, and onnxsim's calibrated pruning. Every try is scored on val as an ONNX file.
"""

import copy
import json
import math
import time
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
# Share of channels removed, share of the input's side, isomorphic or uniform, peak rate, share of the budget.
CUTS = (
    (0.8, 2 / 7, False, 3e-3, 0.25),
    (0.5, 4 / 7, False, 1e-3, 0.25),
    (0.25, 6 / 7, True, 3e-4, 0.25),
    (0.125, 1, False, 1e-4, 0.2),
)
FIRST_LOOK, HOPELESS = (
    0.15,
    12,
)  # a cut that is this many points down after this share of its time is given up


class Images(quantization.CalibrationDataReader):
    def __init__(self, batch):
        self.feeds = ({"input": np.ascontiguousarray(image[None])} for image in batch)

    def get_next(self):
        return next(self.feeds, None)


def accuracy(path, split, preprocessing):
    singly = (split.inputs(np.array([index]), preprocessing) for index in range(len(split)))
    predicted = [outputs[0].argmax() for outputs in Runtime(onnx.load(path)).map(singly)]
    return 100 * float(np.mean(predicted == split.labels))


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
        return self.tries[0]["val_accuracy"] - val

    def score_both(self, path, side):
        drop = self.score(path, side, "fp32")
        if drop < 3:
            prepared, small = path.with_suffix(".prepared.onnx"), path.with_suffix(".int8.onnx")
            quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
            uint8 = quantization.QuantType.QUInt8
            quantization.quantize_static(
                prepared, small, Images(self.sample(side)), per_channel=True, activation_type=uint8
            )
            prepared.unlink()
            drop = min(drop, self.score(small, side, "int8"))
        return drop

    def lower_resolutions(self):
        for side in range(self.side, self.side // 4, -max(4, self.side // 14)):
            if self.score_both(self.export(self.source.module, f"resized-{side}", side), side) > 1.5:
                return

    def calibrated_pruning(self):
        feeds = [{"input": np.ascontiguousarray(image[None])} for image in self.sample(self.side)[:16]]
        pruned = onnxsim.apply_structured_wanda_pruning(
            onnx.load(self.folder / self.tries[0]["file"]), feeds, sparsity=0.125
        )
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

    def pruned(self, share, side, isomorphic):
        student = copy.deepcopy(self.source.module)
        head = [module for module in student.modules() if isinstance(module, torch.nn.Linear)][-1:]
        importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)
        settings = {
            "pruning_ratio": share,
            "round_to": 8,
            "isomorphic": isomorphic,
            "global_pruning": isomorphic,
        }
        example = torch.zeros(1, 3, side, side)
        torch_pruning.pruner.BasePruner(student, example, importance, ignored_layers=head, **settings).step()
        student(example)
        return student.to(memory_format=torch.channels_last)

    def distil(self, student, side, rate, seconds):
        optimizer, began, looked = (
            torch.optim.Adam(student.parameters(), rate, fused=True),
            time.monotonic(),
            False,
        )
        while (done := (time.monotonic() - began) / seconds) < 1:
            if done > FIRST_LOOK and not looked:
                looked, some = True, self.random.permutation(len(self.data.val))[:200]
                with torch.no_grad():
                    found = student.eval()(
                        torch.from_numpy(self.data.val.inputs(some, self.at(side))[0])
                    ).argmax(1)
                if self.tries[0]["val_accuracy"] - 100 * np.mean(
                    found.numpy() == self.data.val.labels[some]
                ) > HOPELESS * (1 + rate * 1000):
                    return False
            optimizer.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * done)) / 2
            some = self.random.integers(len(self.data.train), size=16)
            logits = student.train()(augmented(torch.from_numpy(self.images(some, side)), "flip"))
            soft = F.kl_div(
                F.log_softmax(logits / 4, 1), F.softmax(self.taught[some] / 4, 1), reduction="batchmean"
            )
            optimizer.zero_grad()
            (16 * soft + F.cross_entropy(logits, torch.tensor(self.data.train.labels[some]))).backward()
            optimizer.step()
        return True

    def torch_pruning(self):
        self.teach()
        for number, (share, scale, isomorphic, rate, portion) in enumerate(CUTS):
            side, left = 4 * round(self.side * scale / 4), self.deadline - time.monotonic()
            if left < 0.05 * self.seconds:
                return
            try:
                student = self.pruned(share, side, isomorphic)
            except (RuntimeError, IndexError) as error:
                print(f"Torch-Pruning failed at {share:.0%}: {str(error).splitlines()[0]}")
                continue
            if self.distil(student, side, rate, min(left, portion * self.seconds)):
                student = student.to(memory_format=torch.contiguous_format)
                if self.score_both(self.export(student, f"pruned-{number}", side), side) <= 1:
                    return  # every later cut is slower


def peer_tries(model, data, folder: Path, seconds):
    """Each try's file, side, precision and val accuracy, the original first. No timing is kept."""
    kept = folder / "tries.json"
    if not kept.exists():
        folder.mkdir(parents=True, exist_ok=True)
        peer = Peer(model, data, folder, seconds)
        peer.lower_resolutions()
        peer.calibrated_pruning()
        peer.torch_pruning()
        kept.write_text(json.dumps(peer.tries))
    return json.loads(kept.read_text())
