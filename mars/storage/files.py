"""The JSON file around a record: its version and its checksum."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from mars.storage import version1
from mars.storage.codecs import UnknownRecordError

FORMAT = "mars-splines model"
VERSION = 2
_CONTENT = {1: ("estimator", "schemas"), 2: ("estimator",)}  # the keys that the checksum covers


def write(record: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """The file at `path` is either replaced whole or left as it was."""
    content = {"estimator": record}
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(content), **content}
    _replace(Path(path).resolve(), json.dumps(document, allow_nan=False) + "\n")


def read(path: str | os.PathLike[str], build: Callable[[dict[str, Any]], Any]) -> Any:
    """Return what `build` makes of a file's record. Any fault in the content is a ValueError."""
    data = Path(path).read_bytes()
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a saved model: bad JSON ({error})."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is damaged, or is not a saved model: it lacks the format's name.")
    if type(version := document.get("version")) is not int or version < 1:
        raise ValueError(f"{path} is damaged: it has no valid version.")
    refuse_newer(str(path), version)
    try:
        content = {key: document[key] for key in _CONTENT[version]}
        if document["sha256"] != checksum(content):
            raise ValueError("its content does not match its checksum.")
        return build(version1.migrate(content) if version == 1 else content["estimator"])
    except UnknownRecordError as error:
        raise ValueError(f"{path} is damaged, or from a newer mars-splines: {error}.") from None
    except Exception as error:  # malformed parts can fail in any way as they are put together
        reason = error if isinstance(error, ValueError) else repr(error)
        raise ValueError(f"{path} is damaged: {reason}") from error


def refuse_newer(source: str, version: int) -> None:
    if version > VERSION:
        raise ValueError(
            f"{source} has format version {version}, from a newer mars-splines. This one reads up "
            f"to version {VERSION}: upgrade it."
        )


def refuse(value: Any) -> NoReturn:
    cls = type(value)
    raise TypeError(
        f"An object of class {cls.__module__}.{cls.__qualname__} cannot be saved: the format holds "
        "only plain data and this package's own estimators, families and factors. Use pickle."
    )


def checksum(content: Any) -> str:
    """Hash JSON data, whatever the spacing and the order of keys in its file."""
    text = json.dumps(
        content, sort_keys=True, separators=(",", ":"), allow_nan=False, default=refuse
    )
    return hashlib.sha256(text.encode()).hexdigest()


def _replace(path: Path, text: str) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot save to {path}: it is a folder or a device.")
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x", encoding="ascii") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
