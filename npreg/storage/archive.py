"""The file: a numpy .npz archive of arrays, one of which is a JSON header."""

import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from npreg.storage.plain import Encoder, decode

FORMAT = 1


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
    """The content of a file, or of what `pack` made."""
    name = "the pickle" if isinstance(source, dict) else os.fspath(source)
    packed: dict[str, Any]
    try:
        packed = source if isinstance(source, dict) else {"arrays": _members(source), "objects": []}
        header = json.loads(packed["arrays"]["header"].tobytes())
        version = int(header["npreg_format"])
    except (
        zipfile.BadZipFile,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        NotImplementedError,
    ) as error:
        raise ValueError(f"{name} is not a saved npreg fit, or is truncated or damaged") from error
    if version > FORMAT:
        raise ValueError(
            f"{name} is in format {version}, from a newer npreg; this one reads up to format "
            f"{FORMAT}. Upgrade npreg."
        )
    try:
        return decode(header["content"], packed["arrays"], packed["objects"])
    except (ImportError, AttributeError) as error:
        raise ValueError(f"the formula in {name} needs code that is not here: {error}") from error


def _members(path: str | os.PathLike[str]) -> dict[str, Any]:
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as members:
        return dict(members)
