"""Two models that played no part in tuning, on Imagenette, against onnxruntime's INT8."""

import argparse
from pathlib import Path

from benchmarks.searches import RESULTS, described, exported, milliseconds, print_header, print_row, searched

MODELS = ("resnet50", "efficientnet_b0")
WORDNET_IDS = (
    "n01440764", "n02102040", "n02979186", "n03000684", "n03028079",
    "n03394916", "n03417042", "n03425413", "n03445777", "n03888257",
)  # fmt: skip


def for_imagenette(name):
    """timm's ImageNet model and preprocessing, with only these classes' rows of its head."""
    import timm
    from torch import nn

    model, known = timm.create_model(name, pretrained=True), timm.data.ImageNetInfo().label_names()
    head, rows = model.get_classifier(), [known.index(each) for each in WORDNET_IDS]
    head.weight, head.bias = (nn.Parameter(tensor[rows].detach()) for tensor in (head.weight, head.bias))
    model.num_classes = head.out_features = len(rows)
    return model.eval()


def resnet50():
    return for_imagenette("resnet50.a1_in1k")


def efficientnet_b0():
    return for_imagenette("efficientnet_b0.ra_in1k")


def main():
    from benchmarks.peer_tools import Peer, accuracy

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imagenette", type=Path)
    parser.add_argument("--budget", default="10m")
    arguments = parser.parse_args()
    print_header("Model", "Seconds", "Peak GB", "Chosen", "edgesel", "Its test drop", "INT8", "Its test drop")
    for name in MODELS:
        model, folder = f"{__file__}:{name}", RESULTS / "searches" / f"{name}-{arguments.budget}"
        result = searched(model, arguments.imagenette, folder, arguments.budget)
        peer, chosen = Peer(model, arguments.imagenette, folder, 0), result["chosen"]
        original = peer.export(peer.source.module, "peer", peer.side)
        int8 = peer.quantised(original, peer.side)
        files = [original, exported(folder, chosen["id"]), int8]
        before, ours, theirs = milliseconds(files, rounds=8)
        sides = peer.side, chosen["input_size"][0], peer.side
        whole, *kept = (
            accuracy(f, peer.data.test, peer.at(side)) for f, side in zip(files, sides, strict=True)
        )
        cost = f"{result['wall']:.0f}", f"{result['peak_gb']:.1f}"
        mine = described(chosen), f"{before / ours:.2f}x", f"{whole - kept[0]:.2f}"
        print_row(name, *cost, *mine, f"{before / theirs:.2f}x", f"{whole - kept[1]:.2f}")


if __name__ == "__main__":
    main()
