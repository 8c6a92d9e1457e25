"""The `.p2s` file: one HDF5 file behind a header that carries its version and its checksum."""

import hashlib
import io
import json
import struct
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from p2s.errors import P2SError, ProgramError
from p2s.files import PathLike, replacing
from p2s.program.graph import Segment
from p2s.program.netx_records import read_segment, write_segment
from p2s.program.program import Program
from p2s.program.validation import validate

VERSION = 1
MAX_BYTES = 1 << 31

MAGIC = b"p2s program\n"
_HEADER = struct.Struct(f"<{len(MAGIC)}sI32s")
_USER_BLOCK = 512  # HDF5 leaves these first bytes to the application
_STRICT = ConfigDict(arbitrary_types_allowed=True, extra="forbid")


def save(program: Program, path: PathLike) -> None:
    image = io.BytesIO()
    with h5py.File(image, "w", userblock_size=_USER_BLOCK) as file:
        manifest = json.dumps(_stored(program, file)).encode()
        file["program"] = np.frombuffer(manifest, np.uint8)
    with replacing(path) as scratch:
        scratch.write_bytes(sealed(image.getvalue()))


def sealed(image: bytes) -> bytes:
    """The HDF5 `image` with the header in its user block."""
    body = image[_HEADER.size :]
    return _HEADER.pack(MAGIC, VERSION, hashlib.sha256(body).digest()) + body


def load(path: PathLike) -> Program:
    """Read and validate a program. Loading runs nothing from the file and opens no other."""
    try:
        image = _checked_image(Path(path))
        with h5py.File(io.BytesIO(image)) as file:
            refuse_references(file, len(image))
            tree = json.loads(
                file["program"][()].tobytes(), object_hook=lambda item: _restored(item, file)
            )
        (program,) = TypeAdapter(tuple[Program], config=_STRICT).validate_python([tree])
        validate(program)
    except P2SError as error:
        raise ProgramError(f"{path}: {error}") from error
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"][1:]))
        raise ProgramError(f"{path}: is not a valid program: {where} is malformed") from error
    except Exception as error:  # h5py, json and protobuf each have their own errors
        raise ProgramError(f"{path}: is not a valid program: {error!r}") from error
    return program


def _checked_image(path: Path) -> bytes:
    """The file's bytes, once they are known to be as written, so HDF5 never parses damaged ones."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ProgramError(f"has {size:,} bytes, and a program has at most {MAX_BYTES:,}")
        if not path.is_file():
            raise ProgramError("is not a file")
        image = path.read_bytes()
    except OSError as error:
        raise ProgramError(f"cannot be read: {error.strerror}") from error
    if len(image) < _HEADER.size or not image.startswith(MAGIC):
        raise ProgramError("is not a p2s program; make one with p2s-compile")
    _, version, checksum = _HEADER.unpack_from(image)
    if version != VERSION:
        raise ProgramError(f"has format version {version}, and this p2s reads {VERSION}; upgrade")
    if hashlib.sha256(memoryview(image)[_HEADER.size :]).digest() != checksum:
        raise ProgramError("is damaged: its checksum does not match; compile it again")
    return image


def refuse_references(file: h5py.File, file_size: int) -> None:
    """HDF5 can point into other files, and can declare arrays far larger than it holds."""
    pending, visited, declared = [file], {file.id}, 0
    while pending:
        group = pending.pop()
        for name in group:
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                raise ProgramError(f"holds the link {name}, and it must stand alone")
            item = group[name]
            if isinstance(item, h5py.Dataset):
                if item.external or item.is_virtual or item.chunks:
                    raise ProgramError(f"keeps {name} outside itself, or in chunks")
                declared += item.nbytes
            elif item.id not in visited:
                visited.add(item.id)
                pending.append(item)
    if declared > file_size:
        raise ProgramError(f"declares {declared:,} bytes of arrays, and holds {file_size:,}")


def _stored(value: Any, file: h5py.File) -> Any:
    """`value` as JSON, with its segments, arrays and bytes moved into `file`."""
    if isinstance(value, Segment | np.ndarray | bytes):
        kind = {Segment: "segment", bytes: "bytes"}.get(type(value), "array")
        name = f"{kind}/{len(file.require_group(kind))}"
        if isinstance(value, Segment):
            write_segment(file.create_group(name), value)
        else:
            file[name] = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        return {"$ref": name}
    if is_dataclass(value):
        return {field.name: _stored(getattr(value, field.name), file) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _stored(item, file) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_stored(item, file) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _restored(item: dict[str, Any], file: h5py.File) -> Any:
    if (name := item.get("$ref")) is None:
        return item
    if name.startswith("segment/"):
        return read_segment(file[name])
    return file[name][()].tobytes() if name.startswith("bytes/") else file[name][()]
