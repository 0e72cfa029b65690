"""Write and read the JSON file that holds a fitted model."""

import hashlib
import json
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from lotustree.errors import LotusError
from lotustree.export.codec import CorruptFileError, check_field
from lotustree.export.migrations import migrate_format_1
from lotustree.export.schema import FORMAT_VERSION

FORMAT_NAME = "lotustree"
MAX_BYTES = 250_000_000
# The parser's memory use depends on the value count, not on the byte count.
MAX_VALUES = 15_000_000
MAX_RECORDS = 3_000_000


def write_model_file(
    path: str | os.PathLike, method: str, model: Any, package_version: str
) -> None:
    """Write the serialized `model` to `path` atomically."""
    contents = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "written_by": f"lotustree {package_version}",
        "method": method,
        "sha256": compute_checksum(model),
        "model": model,
    }
    file_bytes = json.dumps(contents, allow_nan=False).encode() + b"\n"
    _check_size_limits(file_bytes, "This model's file")
    target_path = Path(os.path.realpath(Path(path).expanduser()))
    if target_path.exists() and not target_path.is_file():
        raise LotusError(f"{os.fspath(path)!r} is a directory or a device, not a file.")
    temporary_path = target_path.with_name(f".lotustree-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if target_path.exists():
                shutil.copymode(target_path, temporary_path)
            file.write(file_bytes)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target_path)
    except OSError as error:
        if error.filename:
            error.filename = os.fspath(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def read_model_file(path: str | os.PathLike) -> tuple[Any, Any]:
    """Return the method name and the serialized model, in the current format."""
    display_name = repr(os.fspath(path))
    with open(Path(path).expanduser(), "rb") as file:
        size = os.fstat(file.fileno()).st_size
        _check_byte_count(size, display_name)
        # A pipe reports size 0 and may be unbounded.
        file_bytes = file.read(size or MAX_BYTES + 1)
    wrong_format_error = LotusError(
        f"{display_name} is not a saved lotustree model. load reads the JSON "
        "that results.save writes"
        + "; read a pickle with pickle.load" * (file_bytes[:1] == b"\x80")
        + "."
    )
    if file_bytes and f'"{FORMAT_NAME}"'.encode() not in file_bytes:
        raise wrong_format_error
    _check_size_limits(file_bytes, display_name)
    try:
        contents = json.loads(file_bytes)
    except ValueError, RecursionError:
        raise CorruptFileError("it is not complete JSON") from None
    if not isinstance(contents, dict) or contents.get("format") != FORMAT_NAME:
        raise wrong_format_error
    version = contents.get("version", 0)
    check_field(type(version) is int and version > 0, "version")
    if version > FORMAT_VERSION:
        raise LotusError(
            f"{display_name} has format version {version}, which is newer than this "
            f"lotustree reads ({FORMAT_VERSION}). Upgrade lotustree."
        )
    try:
        is_checksum_valid = contents.get("sha256") == compute_checksum(
            contents.get("model")
        )
    except RecursionError:
        is_checksum_valid = False
    if not is_checksum_valid:
        raise CorruptFileError("its checksum does not match its contents")
    method, model = contents.get("method"), contents.get("model")
    return migrate_format_1(method, model) if version == 1 else (method, model)


def compute_checksum(model: Any) -> str:
    """Return the SHA-256 of `model`, independent of key order and whitespace."""
    text = json.dumps(model, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _check_byte_count(size: int, display_name: str) -> None:
    if size > MAX_BYTES:
        raise LotusError(
            f"{display_name} is too large: a saved model has a limit of "
            f"{MAX_BYTES:,} bytes."
        )


def _check_size_limits(file_bytes: bytes, display_name: str) -> None:
    _check_byte_count(len(file_bytes), display_name)
    if (
        file_bytes.count(b",") > MAX_VALUES
        or file_bytes.count(b"[") + file_bytes.count(b"{") > MAX_RECORDS
    ):
        raise LotusError(
            f"{display_name} is too large: a saved model has a limit of "
            f"{MAX_VALUES:,} values in {MAX_RECORDS:,} arrays and objects."
        )
