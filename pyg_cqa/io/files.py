"""A file's format and its bytes, gzipped or not."""

import codecs
import gzip
import io
import zlib
from pathlib import Path

from pyg_cqa.errors import DataError
from pyg_cqa.io.expansion import check_expansion


def split_name(path: Path) -> tuple[str, str]:
    """A file's stem and suffix in lower case, looking through ``.gz``."""
    name = Path(path.name.lower().removesuffix(".gz"))
    return name.stem, name.suffix


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if its name ends in ``.gz``."""
    try:
        data = path.read_bytes()
        return _gunzip(path, data) if path.suffix.lower() == ".gz" else data
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from error


def _gunzip(path: Path, data: bytes) -> bytes:
    unpacked = io.BytesIO()
    with gzip.open(io.BytesIO(data)) as stream:
        while unpacked.write(stream.read(2**20)):
            check_expansion(path, len(data), unpacked.tell(), "unpack it first")
    return unpacked.getvalue()


def read_utf8(path: Path) -> bytes:
    """A text file's content, checked to be UTF-8, without a byte-order mark."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    try:
        data.decode()
        bad = data.find(b"\0")
    except UnicodeDecodeError as error:
        bad = error.start
    if bad >= 0:
        raise DataError(
            f"{locate(path, data, bad)}: byte {data[bad]:#04x} is not UTF-8 text; "
            'save the file as UTF-8 (in Excel, as "CSV UTF-8")'
        )
    return data


def locate(path: Path, data: bytes, offset: int) -> str:
    """The file and line of a byte, for messages."""
    feeds, returns, both = (data.count(end, 0, offset) for end in (b"\n", b"\r", b"\r\n"))
    return f"{path}, line {1 + feeds + returns - both}"
