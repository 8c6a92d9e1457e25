"""Reading clouds from files, folders and standard input."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from p2s.errors import CloudError, P2SError
from p2s.files import PathLike
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.mesh import sample_surface

STDIN = "-"
READERS = {  # extension: function in p2s.pointcloud.formats, which is imported on first use
    "ply": "ply.read_ply",
    "pcd": "pcd.read_pcd",
    **dict.fromkeys(("las", "laz"), "las.read_las"),
    "off": "meshes.read_off",
    "obj": "meshes.read_obj",
    "stl": "meshes.read_stl",
    **dict.fromkeys(("xyz", "xyzn", "xyzrgb", "txt", "asc", "csv", "tsv", "pts"), "text.read_text"),
    "npy": "arrays.read_npy",
    "npz": "arrays.read_npz",
    **dict.fromkeys(("h5", "hdf5"), "arrays.read_hdf5"),
    "bin": "kitti.read_scan",
}
SIGNATURES = {  # for input that has no extension to go by
    "ply": rb"\Aply\s",
    "las": rb"\ALASF",
    "npy": rb"\A\x93NUMPY",
    "npz": rb"\APK\x03\x04",
    "h5": rb"\A\x89HDF",
    "pcd": rb"^FIELDS .*\nSIZE ",
    "off": rb"^C?OFF[\s\d]",
    "stl": rb"\A\s*solid",
    "obj": rb"^v\s+[-+.\d]",
    "txt": rb"\A[^\0]*\Z",
}


def read_points(path: PathLike, up: str | None = None) -> np.ndarray:
    """Float64 [N, 3]: a file's finite points in its own order. Those of a PLY are its vertices.

    OFF, OBJ and STL store surfaces, so their faces are sampled by area, the same way every time.
    """
    clouds = read_clouds(path, up)
    cloud = clouds.only()
    return cloud.points if clouds.format == "ply" else sample_surface(cloud).points


def read_cloud(path: PathLike, up: str | None = None) -> Cloud:
    """The cloud or mesh in a file, or on standard input for "-", with its axis `up` turned to z.

    `up` is z unless the file names another.
    """
    return read_clouds(path, up).only()


def read_clouds(path: PathLike, up: str | None = None, format: str | None = None) -> "Clouds":
    """Like `read_cloud`, for files that may hold a batch. `format` overrules the extension."""
    name = source_name(path)
    if format is not None and (format := format.lower().lstrip(".")) not in READERS:
        raise CloudError(f"{name}: no format {format!r}; use one of {', '.join(READERS)}")
    with blaming(name), seekable(path) as file:
        if not file.stat().st_size:
            raise CloudError("the file is empty")
        format = format or _format_of(file)
        module, function = READERS[format].split(".")
        found = getattr(import_module(f"p2s.pointcloud.formats.{module}"), function)(file)
    stored = [found] if isinstance(found, Cloud) else found
    return Clouds(name, format, stored, up or getattr(stored, "up", "z"))


@dataclass(frozen=True)
class Clouds:
    """A file's clouds. Each is finished when it is asked for, so a bad one spoils no other."""

    source: str
    format: str
    stored: Sequence[Cloud]
    up: str

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, index: int) -> Cloud:
        return self.unturned(index).upright(self.up)

    def only(self) -> Cloud:
        if len(self) != 1:
            raise CloudError(f"{self.source}: it holds {len(self):,} clouds, and one was expected")
        return self[0]

    def name(self, index: int) -> str:
        return self.source if len(self) == 1 else f"{self.source}[{index}]"

    def unturned(self, index: int) -> Cloud:
        """A cloud on the file's own axes."""
        index = range(len(self))[index]
        with blaming(self.name(index)):
            return self.stored[index]


def source_name(path: PathLike) -> str:
    return "standard input" if str(path) == STDIN else str(path)


def cloud_files(paths: Iterable[PathLike]) -> Iterator[Path]:
    """Each path, with a folder replaced by the visible cloud files in and below it, sorted."""
    for path in map(Path, paths):
        yield from _walk(path, frozenset()) if path.is_dir() else [path]


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link that leads in a circle
        return
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 - a Path for each is five times the memory
    except OSError:
        yield folder  # reading it reports why
        return
    for path in (folder / name for name in names if not name.startswith(".")):
        if path.is_dir():
            yield from _walk(path, above | {real})
        elif path.suffix[1:].lower() in READERS:
            yield path


@contextmanager
def blaming(source: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong while reading `source` into one line that names it."""
    try:
        with np.errstate(all="ignore"):
            yield
    except CloudError as error:
        raise CloudError(f"{source}: {error}") from error
    except (P2SError, ImportError):
        raise
    except MemoryError as error:
        raise CloudError(f"{source}: there is not enough memory for it; split it") from error
    except Exception as error:  # parsers raise anything at all on damaged files
        if isinstance(error, OSError) and error.errno:
            raise CloudError(f"{source}: {os.strerror(error.errno)}") from error
        detail = " ".join(str(error).split())[:160] or type(error).__name__
        raise CloudError(f"{source}: the file is damaged or cut short ({detail})") from error


@contextmanager
def seekable(path: PathLike) -> Iterator[Path]:
    """`path` itself, or a scratch copy of what standard input or a pipe delivers."""
    piped = str(path) == STDIN
    if not piped and Path(path).is_dir():
        next(Path(path).iterdir(), None)  # a folder that cannot be listed says why
        raise CloudError("it is a folder, and a file was expected")
    if not piped and not Path(path).is_fifo():
        yield Path(path)
        return
    with TemporaryDirectory(prefix="p2s-") as folder:
        copy = Path(folder, "piped" + Path(path).suffix)
        with copy.open("wb") as target:
            if piped:
                # Unbuffered, or a thread waiting here holds a lock that Python needs to exit.
                shutil.copyfileobj(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), target)
            else:
                with Path(path).open("rb") as pipe:
                    shutil.copyfileobj(pipe, target)
        yield copy


def _format_of(path: Path) -> str:
    if (extension := path.suffix[1:].lower()) in READERS:
        return extension
    if not extension:
        with path.open("rb") as file:
            head = file.read(1 << 16)
        for name, signature in SIGNATURES.items():
            if re.search(signature, head, re.MULTILINE):
                return name
        if path.stat().st_size == 84 + 50 * int.from_bytes(head[80:84], "little"):
            return "stl"
    raise CloudError(f"unknown format; use one of {', '.join(READERS)}, or name it with --format")
