"""What an export may assume about a board that is not connected."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Board:
    max_opset: int  # of the oldest onnxruntime that the board's usual systems install
    symmetric_int8: bool


BOARDS = {
    "pi4": Board(max_opset=18, symmetric_int8=False),
    "pi5": Board(max_opset=21, symmetric_int8=False),
    "jetson-nano": Board(max_opset=15, symmetric_int8=True),
    "jetson-orin": Board(max_opset=19, symmetric_int8=True),
}
