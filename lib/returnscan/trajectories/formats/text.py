"""A text file's content as UTF-8, whatever its compression and encoding."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit
from xopen import xopen

from returnscan.trajectories.source import Reading
from returnscan.trajectories.wording import listing, option


def _open(path: Path, file: Any) -> Any:
    if not zipfile.is_zipfile(path):
        return xopen(file, "rb", threads=0)
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(members) != 1:
        raise ValueError(f"the archive must hold one text file, but holds {listing(members) or 'none'}")
    return archive.open(members[0])


def _unpacked(path: Path, reading: Reading) -> bytes:
    chunks: list[bytes] = []
    # Given no name, xopen goes by the content: browsers unpack a .gz file and keep its name.
    with open(os.open(path, os.O_RDONLY), "rb") as file, _open(path, file) as stream:
        while not chunks or chunks[-1]:
            try:
                chunks.append(stream.read(1 << 22))
            except Exception as error:  # The decompressors' errors share no base class.
                raise EOFError(error) from error
            reading.spend(len(chunks[-1]))
    return b"".join(chunks)


def utf8(path: Path, reading: Reading) -> bytes:
    data = _unpacked(path, reading)
    if not data.strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"):
        raise ValueError("the file is empty")
    allowed = [reading.encoding] if reading.encoding else [json.detect_encoding(data), "cp1252"]
    decoded = UnicodeDammit(data, user_encodings=allowed)
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding
    marked = decoded.detector.sniffed_encoding or allowed[0]
    if "\0" in text[:9] or encoding not in map(decoded.find_codec, [*allowed, marked]):
        raise ValueError(f"not {' or '.join(allowed)} text; it is cut off, or needs {option('encoding')}")
    if encoding == "cp1252" and not reading.encoding:
        reading.notes.append(f"not UTF-8, so read as Windows-1252; {option('encoding')} sets another")
    del data, decoded
    return text.encode()
