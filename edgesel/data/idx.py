"""IDX files, gzipped or not, as MNIST and its relatives come."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from edgesel.core.errors import InputError, gist
from edgesel.data.arrays import array_split, refuse_expansion
from edgesel.data.images import Found
from edgesel.data.split_names import SPLIT_NAMES

IDX_NAME = re.compile(r"(?!\.)(.*?)(images[-.]idx[34]|labels[-.]idx1)-ubyte(\.gz)?", re.IGNORECASE)
TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """By the name's start and by `images` or `labels`. A gzipped twin counts once."""
    matches = ((IDX_NAME.fullmatch(path.name), path) for path in sorted(folder.glob("*ubyte*")))
    return {(match[1], match[2][:6].lower()): path for match, path in matches if match and path.is_file()}


def read_idx(path: Path) -> Found:
    """A folder gives all its splits; one file gives itself and its partner."""
    files = idx_files(path if path.is_dir() else path.parent)
    named = IDX_NAME.fullmatch(path.name) if path.is_file() else None
    splits = {}
    for start in [named[1]] if named else sorted({start for start, _ in files}):
        words = re.split(r"[\W_]", start.lower().replace("t10k", "test"))
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES and not named), "train")
        if split in splits:
            raise InputError(f"{path} holds several sets of {split} files. Give each data set a folder.")
        images, labels = files.get((start, "images")), files.get((start, "labels"))
        if not images or not labels:
            lacking = "labels" if images else "images"
            raise InputError(f"{images or labels} has no {start}{lacking} file beside it. Put it there.")
        splits[split] = array_split(read_array(images), read_array(labels), images.name)
    return Found(splits)


def read_array(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            _, code, dimensions = struct.unpack(">HBB", file.read(4))
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            dtype = np.dtype(TYPES[code])
            size = math.prod(shape) * dtype.itemsize
            refuse_expansion(size, str(path))
            return np.frombuffer(file.read(size), dtype).reshape(shape)
    except (OSError, EOFError, KeyError, ValueError, struct.error, zlib.error) as error:
        raise InputError(f"{path} is not a whole IDX file ({gist(error)}). Download it again.") from error
