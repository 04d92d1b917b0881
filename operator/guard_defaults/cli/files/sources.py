"""The files that the values of `-f` or `--policies` stand for, and their bytes."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from guard_defaults.api.errors import CannotRunError

STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json")
# macOS keeps a file's attributes in `._NAME`, and Emacs locks one with a link called `.#NAME`.
_COMPANION_PREFIXES = ("._", ".#")


def files_named_by(names: Iterable[str], recursive: bool) -> Iterable[str]:
    """The files in order. One that is given twice, say by itself and by its folder, comes once.

    A file that is named keeps that spelling, by which the caller can tell it from those in folders.
    """
    files: dict[str, str] = {}
    for name in names:
        if not name:
            raise CannotRunError("a file name is empty")
        if name != STDIN and Path(name).is_dir():
            for file in _files_in(name, recursive):
                files.setdefault(os.path.realpath(file), file)
        else:
            files[name if name == STDIN else os.path.realpath(name)] = name
    return files.values()


def read(file: str, at_most: int) -> bytes:
    try:
        if file != STDIN:
            with Path(file).open("rb") as stream:
                return stream.read(at_most)
        if sys.stdin is None:
            raise CannotRunError("cannot read standard input: it is closed")
        return sys.stdin.buffer.read(at_most)
    except OSError as error:
        name = "standard input" if file == STDIN else file
        raise CannotRunError(f"cannot read {name}: {error.strerror}") from error


def _files_in(folder: str, recursive: bool) -> list[str]:
    try:
        files = sorted(_walk(Path(folder), recursive))
    except OSError as error:
        raise CannotRunError(f"cannot read {error.filename}: {error.strerror}") from error
    if not files:
        hint = "" if recursive else "; -R reads its subfolders too"
        raise CannotRunError(f"{folder} holds no .yaml, .yml or .json file{hint}")
    return list(map(str, files))


def _walk(top: Path, recursive: bool) -> Iterator[Path]:
    """Like kubectl, this follows a link to a file and none to a folder."""
    folders = [top]
    while folders:
        for path in folders.pop().iterdir():
            if path.is_dir():
                folders += [path] if recursive and not path.is_symlink() else []
            elif path.suffix.lower() in _SUFFIXES and not path.name.startswith(_COMPANION_PREFIXES):
                # Opening a named pipe would wait for a writer, for ever.
                if not stat.S_ISREG(path.stat().st_mode):
                    raise CannotRunError(f"cannot read {path}: it is not a regular file")
                yield path
