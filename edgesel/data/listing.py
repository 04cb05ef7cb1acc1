"""Listing folders, following links unless they lead back up or to what is read in another place."""

import os
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from edgesel.core.errors import InputError, gist

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
CLUTTER = (".", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


class Folder:
    """Listed once, when it is first asked about, in the order of the names."""

    def __init__(self, path: Path, parent: Folder | None = None, linked: bool = False) -> None:
        self.path, self.name, self.parent, self.linked = path, path.name, parent, linked
        self.real: Path = parent.real / path.name if parent and not linked else Path(os.path.realpath(path))
        self.left_out: list[Path] = parent.left_out if parent else []  # links, of the whole tree

    @cached_property
    def _listing(self) -> tuple[list[Folder], list[str]]:
        try:
            with os.scandir(self.path) as found:
                entries = sorted((e for e in found if not e.name.startswith(CLUTTER)), key=lambda e: e.name)
        except OSError as error:
            raise InputError(f"Cannot list {self.path}: {error.strerror}. Check its permissions.") from error
        folders, files = [], []
        for entry in entries:
            linked = entry.is_symlink()
            if os.path.isdir(entry) if linked else entry.is_dir():
                child = Folder(Path(entry.path), self, linked)
                if linked and any(above.real.is_relative_to(child.real) for above in self.lineage()):
                    self.left_out.append(child.path)
                else:
                    folders.append(child)
            elif linked and not _is_image(entry.name) and not os.path.exists(entry):
                self.left_out.append(Path(entry.path))
            else:  # with broken links to images, which are named when they are read
                files.append(entry.name)
        return folders, files

    @property
    def folders(self) -> list[Folder]:
        return self._listing[0]

    @property
    def files(self) -> list[str]:
        return self._listing[1]

    @property
    def loose_images(self) -> list[str]:
        return list(filter(_is_image, self.files))

    @property
    def has_images(self) -> bool:
        return any(map(_is_image, self.files)) or any(child.has_images for child in self.folders)

    def images(self, prefix: str = "") -> Iterator[str]:
        """Paths from this folder, at any depth."""
        below = {child.name: child for child in self.folders}
        for name in sorted([*below, *self.loose_images]):
            yield from below[name].images(f"{prefix}{name}/") if name in below else [prefix + name]

    def lineage(self) -> Iterator[Folder]:
        yield self
        if self.parent:
            yield from self.parent.lineage()


def read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} ({gist(error)}). Save it as UTF-8 text.") from error


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def without_aliases(tops: dict[str, Folder]) -> dict[str, Folder]:
    """Removes the links by which a folder would be read twice, as another class or split. Real paths win."""
    read: set[Path] = set()
    above: set[Path] = set()
    waiting: deque[Folder] = deque()

    def enter(folder: Folder) -> None:
        read.add(folder.real)
        above.update(folder.real.parents)
        visit([child for child in folder.folders if child.name.lower() != "masks"])  # splits may share masks

    def visit(folders: list[Folder]) -> None:
        waiting.extend(folder for folder in folders if folder.linked)
        for folder in folders:
            if not folder.linked:
                enter(folder)

    visit(list(tops.values()))
    while waiting:
        link = waiting.popleft()
        if link.real not in read and link.real not in above:
            enter(link)
        elif link.parent:
            link.parent.folders.remove(link)
            link.left_out.append(link.path)
    return {name: top for name, top in tops.items() if top.path not in top.left_out}
