"""The file: a numpy .npz archive of arrays, one of which is a JSON header."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from npreg.storage.plain import Encoder, decode

FORMAT = 2


def pack(content: dict[str, Any]) -> dict[str, Any]:
    """What pickle stores: the members of the file, and any objects that have no plain form."""
    encoder = Encoder()
    header = json.dumps({"npreg_format": FORMAT, "content": encoder(content)})
    arrays = encoder.arrays | {"header": np.frombuffer(header.encode(), np.uint8).copy()}
    return {"arrays": arrays, "objects": encoder.objects}


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    packed = pack(content)
    for value in packed["objects"]:
        raise ValueError(
            f"the fit holds {value!r:.80}, which cannot be saved as plain data. Move a function of "
            "your own into an importable module, or compute its values as a column first."
        )
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {os.fspath(path)}: its folder does not exist")
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("xb") as file:
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            np.savez(file, **packed["arrays"])
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def read(source: Any) -> dict[str, Any]:
    """The content of a file, or of what `pack` made, with the number of its "format"."""
    name, packed = "the pickle", source
    if not isinstance(source, dict):
        name = os.fspath(source)
        with open(source, "rb") as file, _refusing_damage(name):
            packed = {"arrays": _members(file), "objects": []}
    with _refusing_damage(name):
        header = json.loads(packed["arrays"]["header"].tobytes())
        version = int(header["npreg_format"])
    if version > FORMAT:
        raise ValueError(
            f"{name} is in format {version}, from a newer npreg; this one reads up to format "
            f"{FORMAT}. Upgrade npreg."
        )
    with _refusing_damage(name):
        return decode(header["content"], packed["arrays"], packed["objects"]) | {"format": version}


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    """One wrong bit can raise nearly anything, from zipfile, a decompressor or numpy."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{name} is not a saved npreg fit, or is truncated or damaged") from error


def _members(file: Any) -> dict[str, Any]:
    """Each is read to its end before numpy sees it, for only then is its checksum verified."""
    with zipfile.ZipFile(file) as archive:
        return {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
        }
