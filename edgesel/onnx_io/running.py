"""Running an ONNX model on this machine, to score it. Timing belongs to the targets."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime

from edgesel.onnx_io.files import card_in
from edgesel.onnx_io.half import rounded_to_half

WORKERS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PIXELS_PER_CALL = 200_000  # small images go several at a time, large ones singly, to stay in the cache


class Runtime:
    """One single-threaded call per core, which beats sharing each call between the cores."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        signed = {t.name for t in model.graph.initializer if t.data_type == onnx.TensorProto.INT8}
        if any(n.op_type == "QuantizeLinear" and signed.intersection(n.input) for n in model.graph.node):
            # TensorRT's form is simulated in float: in integers it saturates on x86 without VNNI.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        if card_in(model).precision == "fp16":
            model = rounded_to_half(model)
        self.session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self.names = [given.name for given in self.session.get_inputs()]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.session.run(None, dict(zip(self.names, map(np.ascontiguousarray, inputs), strict=True)))

    def _in_pieces(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        fixed = self.session.get_inputs()[0].shape[0] == 1
        step = 1 if fixed else max(1, PIXELS_PER_CALL // inputs[0][0].size)
        pieces = [self([x[start : start + step] for x in inputs]) for start in range(0, len(inputs[0]), step)]
        return [
            np.concatenate([np.atleast_1d(part) for part in parts]) for parts in zip(*pieces, strict=True)
        ]

    def map(self, batches: Iterable[Sequence[np.ndarray]]) -> Iterator[list[np.ndarray]]:
        pending: deque[Future] = deque()
        with ThreadPoolExecutor(WORKERS) as pool:
            for inputs in batches:
                pending.append(pool.submit(self._in_pieces, inputs))
                if len(pending) > WORKERS:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
