"""Read and write files of chains: CSV, TSV, NumPy and the authors' JSON Lines."""

import codecs
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gevrey_ood.datafiles.delimited import (
    Hints,
    LineError,
    Table,
    column_names,
    parse_rows,
    read_delimited,
)
from gevrey_ood.errors import UserError
from gevrey_ood.theory.arrays import Array

MAX_BYTES = 2 * 2**30
MAX_ROWS = 5_000_000
JSON_LINES = (".jsonl", ".ndjson", ".json")
DELIMITED = (".csv", ".tsv", ".txt", ".tab", ".dat")
WRITTEN = (".csv", ".tsv", ".npy", ".jsonl")


def read_chains(path: Path, hints: Hints) -> Table:
    """The file's chains, or a `UserError` with the file, the line and the cause."""
    if not path.is_file():
        raise UserError(f"{hints.group}.path={path}: no such file")
    stat = path.stat()
    if stat.st_size > MAX_BYTES:
        raise UserError(f"{path}: {stat.st_size:,} bytes; the limit is {MAX_BYTES:,}")
    return _read(path, hints, (stat.st_mtime_ns, stat.st_size, stat.st_ino))


@lru_cache(maxsize=2)  # a sweep builds the same task once for each seed
def _read(path: Path, hints: Hints, stamp: tuple[int, ...]) -> Table:
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            table = _read_npy(path)
        elif suffix in JSON_LINES:
            table = _read_json_lines(_lines(path))
        elif suffix in DELIMITED:
            table = read_delimited(_lines(path), hints)
        else:
            raise LineError(None, f"unknown format; allowed: {', '.join(WRITTEN)}")
    except LineError as error:
        where = f"{path}, line {error.line}" if error.line else path
        raise UserError(f"{where}: {error.cause}") from None
    rows = table.rows + 0.0  # -0.0 becomes 0.0, which spreadsheets do anyway
    rows.flags.writeable = False
    return table._replace(rows=rows, notes=[f"{path.name}: {note}" for note in table.notes])


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if data[1:4:2] == b"\0\0" or data[0:3:2] == b"\0\0":
        return data.decode("utf-16-le" if data[0] else "utf-16-be")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # only headers need more than ASCII


def _lines(path: Path) -> list[str]:
    try:
        text = _decode(path.read_bytes())
    except UnicodeDecodeError as error:
        raise LineError(None, f"cut short or not text ({error.reason})") from None
    if "\0" in text:
        raise LineError(None, "not a text file; save it as CSV")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_ROWS + 100:
        raise LineError(None, f"more than the limit of {MAX_ROWS:,} rows")
    for odd, plain in (("\ufeff", ""), ("\u2212", "-"), ("\xa0", " "), ("\x1a", "")):
        text = text.replace(odd, plain)
    return text.split("\n")


def _read_npy(path: Path) -> Table:
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # never unpickles
    except (ValueError, EOFError) as error:
        raise LineError(None, f"not a whole .npy array of plain numbers ({error})") from None
    if array.ndim != 2 or array.dtype.kind not in "fiu" or not array.size:
        found = f"shape {array.shape} and type {array.dtype}"
        raise LineError(None, f"{found}; needs real numbers of shape (chains, numbers), not empty")
    if len(array) > MAX_ROWS:
        raise LineError(None, f"{len(array):,} rows; the limit is {MAX_ROWS:,}")
    rows = np.array(array, dtype=np.float64, order="C")
    bad = np.flatnonzero(~np.isfinite(rows).all(axis=1))
    if len(bad):
        raise LineError(None, f"row {bad[0] + 1} holds a value that is not finite")
    return Table(rows, 1, [])


def _read_json_lines(lines: list[str]) -> Table:
    numbers, texts, shape = list[int](), [], None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        prompt, steps = _json_record(number, line)
        found = len(prompt), len(steps)
        shape = shape or found
        if found != shape:
            raise LineError(
                number,
                f"{found[0]} inputs and {found[1]} outputs, "
                f"but line {numbers[0]} has {shape[0]} and {shape[1]}",
            )
        numbers.append(number)
        texts.append(" ".join(prompt + steps))
    if shape is None:
        raise LineError(None, "no chains in the file")
    return Table(parse_rows(texts, numbers, None), numbers[0], [], n_steps=shape[1])


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = {key.strip().lower(): value for key, value in pairs}
    if len(record) < len(pairs):
        raise ValueError("a key is repeated")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def _json_record(number: int, line: str) -> tuple[list[str], list[str]]:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        raise LineError(number, f"not one whole JSON object ({error})") from None
    fields = []
    for key in ("input", "output"):
        value = record.get(key) if isinstance(record, dict) else None
        cells = (" ".join(map(str, value)) if isinstance(value, list) else str(value)).split()
        if value is None or not cells:
            raise LineError(number, f'needs an object with numbers under "{key}"')
        fields.append(cells)
    return fields[0], fields[1]


def write_chains(path: Path, suffix: str, chunks: Iterable[Array], shape: tuple[int, int]) -> None:
    """Write chains of `shape` (D, H) in the format of `suffix`, with every digit."""
    if suffix == ".npy":
        with path.open("wb") as binary:
            np.save(binary, np.concatenate(list(chunks)))
        return
    length, steps = shape
    delimiter = "\t" if suffix == ".tsv" else ","
    with path.open("w", encoding="utf-8", newline="\n") as file:
        if suffix != ".jsonl":
            print(delimiter.join(column_names(length, steps)), file=file)
        for cells in (list(map(repr, row)) for chunk in chunks for row in chunk.tolist()):
            if suffix == ".jsonl":
                record = {"input": " ".join(cells[:length]), "output": " ".join(cells[length:])}
                print(json.dumps(record), file=file)
            else:
                print(delimiter.join(cells), file=file)
