"""Prune stock models by 30%, export them, and compare onnxruntime's outputs with the masked model's.

python benchmarks/stock_models.py [--onnx] [developed | held-out | yolo | MODEL ...]

With --onnx, each model is first exported by torch.onnx.export, and edgesel is given only that file.
"""

import os
import sys
import tempfile
from pathlib import Path

import timm
import torch
import torchvision
from torch import nn

from edgesel.api.opening import ModelOptions
from edgesel.api.preparation import prepare_model
from edgesel.graph.masking import masking
from edgesel.graph.network import mismatch
from edgesel.models.yolo import load_yolo
from edgesel.onnx_io.parity import verified_onnx
from edgesel.onnx_io.running import Runtime
from edgesel.selection.fixed_size import Selector, removal_counts

SHARE = 0.3  # of each group's channels; a model must also lose this share of its parameters
TOLERANCE = 1e-3
VISIBLE = 100  # pruning must change the outputs this many times more than the error, or the match is empty

TORCHVISION = """
resnet18 vgg11_bn densenet121 squeezenet1_1 googlenet mobilenet_v2 mobilenet_v3_small shufflenet_v2_x1_0
mnasnet0_5 efficientnet_b0 regnet_y_400mf resnext50_32x4d convnext_tiny
"""
TIMM = """
ghostnet_100 mobilenetv4_conv_small lcnet_050 mixnet_s rexnet_100 repvgg_a0 mobileone_s0 res2net50_26w_4s
cspresnet50 dla34 ese_vovnet19b_dw hardcorenas_a tf_efficientnet_lite0 fasternet_t0 starnet_s1 hgnetv2_b0
repghostnet_050 mobilevit_xxs edgenext_xx_small efficientvit_b0 vit_tiny_patch16_224
"""
HELD_OUT = """
resnet10t ecaresnet26t skresnet18 resnest14d regnetz_005 fbnetc_100 tinynet_e tf_efficientnetv2_b0
mobilenetv1_100 ghostnetv2_100 convnextv2_atto dpn68 hrnet_w18_small selecsls42b legacy_xception
inception_next_atto nf_regnet_b0 cs3darknet_focus_s gernet_s darknet17 poolformer_s12 efficientformerv2_s0
fastvit_t8 repvit_m0_9 levit_128s mobilevitv2_050 pit_ti_224 pvt_v2_b0 xcit_nano_12_p16_224 resmlp_12_224
"""
SETS = {
    "developed": [f"torchvision:{name}" for name in TORCHVISION.split()]
    + [f"timm:{name}" for name in TIMM.split()],
    "held-out": [f"timm:{name}" for name in HELD_OUT.split()],
    "yolo": [f"ultralytics:yolo{family}{size}" for family in ("v5", "v8", "11", "26") for size in "ns"],
}


def yolo(name: str) -> nn.Module:
    """Through a checkpoint, as a user's would come."""
    os.environ["YOLO_OFFLINE"] = "1"
    from ultralytics import YOLO

    with tempfile.TemporaryDirectory() as folder:
        YOLO(f"{name}.yaml").save(path := Path(folder, "best.pt"))
        return load_yolo(path)


def lively(spec: str) -> tuple[nn.Module, tuple[int, int]]:
    """Random weights under which every layer reaches the outputs, and the model's input size."""
    torch.manual_seed(0)
    zoo, name = spec.split(":")
    model = {"timm": timm.create_model, "torchvision": torchvision.models.get_model, "ultralytics": yolo}[
        zoo
    ](name).eval()
    for key, weight in model.named_parameters():
        if not key.endswith("bias") and weight.abs().max() < 1e-3:  # scales that start at zero
            weight.uniform_(0.2, 0.6) if weight.squeeze().ndim < 2 else weight.normal_(0, 0.02)
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.training, layer.momentum = True, 1.0
    shape = model.pretrained_cfg["input_size"] if zoo == "timm" else (3, 224, 224)
    model(torch.randn(4, *shape) * torch.linspace(0.5, 2, 4).view(4, 1, 1, 1))
    return model.eval(), shape[1:]


@torch.no_grad()
def check(spec: str, through_onnx: bool) -> tuple[bool, str]:
    model, size = lively(spec)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        if through_onnx:
            torch.onnx.export(model, (torch.zeros(1, 3, *size),), path, verbose=False)
        subject = prepare_model(path if through_onnx else model, ModelOptions(size=size))
    original, channels, selector = subject.original, subject.channels, Selector(subject, seed=0)
    plan = selector.plan("magnitude", removal_counts(subject, SHARE))
    pruned, inputs = selector.network(plan), original.noise(1)
    arrays = [x.numpy() for x in inputs]
    exported = verified_onnx(pruned, arrays)
    masked = original.run(inputs, masking(channels, channels.mask(plan)))
    outputs = [masked, Runtime(exported)(arrays), original.run(inputs)]
    if original.card.task == "boxes":  # pixels would hide any error in the scores
        outputs = [[first[:, :4], first[:, 4:]] for (first,) in outputs]
    error, change = (mismatch(outputs[0], other) for other in outputs[1:])
    before = sum(weight.numel() for weight in model.parameters())
    removed = 1 - pruned.size / min(before, original.size)
    passed = removed >= SHARE and error < min(TOLERANCE, change / VISIBLE)
    reasons = {group.frozen for group in channels.all_groups} - {None, "part of the model's output"}
    cells = (f"{before / 1e6:.1f}M", f"{removed:.0%}", f"{error:.0e}", f"{change:.1e}")
    return passed, " | ".join([*cells, str(exported.opset_import[0].version), "; ".join(sorted(reasons))])


def main(choices: list[str]) -> int:
    failures, through_onnx = 0, "--onnx" in choices
    for choice in choices[through_onnx:] or SETS:
        specs, passes = SETS.get(choice, [choice]), 0
        print(
            "| Model | Result | Parameters | Removed | Error | Change | Opset | Frozen |\n" + "|---" * 8 + "|"
        )
        for spec in specs:
            try:
                passed, row = check(spec, through_onnx)
            except Exception as error:  # one model's failure is a row of the table
                passed, row = False, f"| | | | | {type(error).__name__}: {error}"
            print(f"| {spec} | {'pass' if passed else 'FAIL'} | {row} |", flush=True)
            passes += passed
        print(f"\n{choice}: {passes} of {len(specs)} pass\n")
        failures += len(specs) - passes
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
