"""A detector that Ultralytics exported has its cells written in for one size. Ours decodes at any size."""

from collections.abc import Iterator
from typing import Any

import onnx
from torch import Tensor

from edgesel.models.yolo import decoded
from edgesel.onnx_io.importing.module import OnnxModule, shapes_in


class YoloMaps(OnnxModule):
    strides: list[float]

    def finished(self, results: list[Tensor]) -> Any:
        return decoded(results[::2], results[1::2], self.strides)


def with_own_decoding(graph: onnx.GraphProto) -> Iterator[YoloMaps]:
    """Shapes cannot always tell a scale's boxes from its scores, so there is a reading for each order."""
    shapes, makers = shapes_in(graph), {name: node for node in graph.node for name in node.output}
    waiting, maps = [graph.output[0].name], dict[tuple[int, ...], list[str]]()
    for name in waiting:
        if not (node := makers.get(name)):
            continue
        if node.op_type == "Conv" and len(node.input) > 2:  # the mean of a distribution has no bias
            maps.setdefault(shapes[name][2:], []).append(name)
        else:
            waiting += [source for source in node.input if source not in waiting]
    scales = sorted(maps, reverse=True)
    if scales and all(len(pair) == 2 for pair in maps.values()):
        for order in (1, -1):
            module = YoloMaps(graph, [name for scale in scales for name in maps[scale][::order]], False)
            module.strides = [module.size[0] / scale[0] for scale in scales]
            yield module
