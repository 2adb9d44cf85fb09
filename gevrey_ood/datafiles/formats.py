"""Read a file of chains, in the format that its suffix names."""

import gzip
import re
from functools import lru_cache
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from charset_normalizer import from_bytes

from gevrey_ood.datafiles.columns import Hints, LineError, Table, choose
from gevrey_ood.datafiles.delimited import HEAD, read_delimited
from gevrey_ood.datafiles.records import read_json
from gevrey_ood.errors import UserError, one_line

MAX_BYTES = 2 * 2**30
MAX_ROWS = 5_000_000
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
PLAINER = str.maketrans({"\ufeff": "", "\u2212": "-", "\xa0": " ", "\x1a": ""})
FORMATS = ".csv, .tsv, .txt, .jsonl and .json, each also with .gz; .xlsx, .parquet, .npy and .npz"
DELIMITED, JSON = (".csv", ".tsv", ".txt", ".tab", ".dat"), (".jsonl", ".ndjson", ".json")


def read_chains(path: Path, hints: Hints) -> Table:
    """The file's chains, or a `UserError` with the file, the line and the cause."""
    if not path.is_file():
        raise UserError(f"{hints.group}.path={path}: no such file")
    try:
        _within_limits((stat := path.stat()).st_size)
        return _read_once(path, hints, (stat.st_ctime_ns, stat.st_size, stat.st_ino))
    except LineError as error:
        line, cause = error.args
        raise UserError(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}") from None
    except ImportError:
        raise UserError(f"{path} needs an extra: pip install '.[tables]' in a clone") from None
    except Exception as error:  # each format's library has its own kinds
        raise UserError(f"{path}: not a whole file of plain numbers ({one_line(error)})") from None


def _within_limits(size: int, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise LineError(None, f"past the limit of {MAX_ROWS:,} rows or {MAX_BYTES:,} bytes")


@lru_cache(maxsize=2)  # a sweep builds the same task once for each seed
def _read_once(path: Path, hints: Hints, stamp: tuple[int, ...]) -> Table:
    table = _read(path, Path(path.name.lower().removesuffix(".gz")).suffix, hints)
    rows = np.ascontiguousarray(table.rows) + 0.0  # -0.0 becomes 0.0, as in a spreadsheet
    rows.flags.writeable = False
    return table._replace(rows=rows, notes=tuple(f"{path.name}: {note}" for note in table.notes))


def _read(path: Path, suffix: str, hints: Hints) -> Table:
    if suffix in DELIMITED + JSON:
        return (read_json if suffix in JSON else read_delimited)(_lines(path), hints)
    if suffix == ".npy":
        return _from_arrays({"the array": np.load(path, mmap_mode="r")}, hints)
    import pandas as pd

    if suffix == ".parquet":
        frame = pd.read_parquet(path)
        frame = frame.reset_index() if any(frame.index.names) else frame  # as its CSV would be
        return _from_arrays({str(k): v.to_numpy() for k, v in frame.items()}, hints)
    if suffix not in (".npz", ".xlsx"):
        raise LineError(None, f"unknown format; allowed: {FORMATS}")
    with ZipFile(path) as archive:
        _within_limits(sum(member.file_size for member in archive.infolist()))
    if suffix == ".npz":
        return _from_arrays(dict(np.load(path)), hints)
    sheet = pd.read_excel(path, header=None, dtype=object, engine="openpyxl")
    return read_delimited(sheet.to_csv(header=False, index=False).splitlines(), hints, ",")


def _lines(path: Path) -> list[str]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    _within_limits(len(data), data.count(b"\n") - HEAD)
    if "\0" in (text := str(from_bytes(data, cp_isolation=ENCODINGS, threshold=9).best())):
        raise LineError(None, "not a text file; save it as CSV")
    return re.split("\r*\n|\r", text.translate(PLAINER))


def _from_arrays(arrays: dict[str, np.ndarray], hints: Hints) -> Table:
    """An array is a column, (n,), or several, (n, k), which only `columns` can put in order."""
    names, parts = list(arrays), list(arrays.values())
    are_columns = len(parts) > 1 and all(part.ndim == 1 for part in parts)
    picked, notes, steps = [0], list[str](), None
    if hints.columns or are_columns:
        picked, notes, steps = choose(
            names, [[str(v) for v in p.flat[:HEAD]] for p in parts], hints
        )
    elif len(parts) > 1:
        raise LineError(None, f"holds {', '.join(names)}; order them in {hints.group}.columns")
    for name, part in ((names[i], parts[i]) for i in picked):
        if part.dtype.kind not in "fiu" or not part.size or (len(picked), part.ndim) == (1, 1):
            raise LineError(None, f"{name} has shape {part.shape} and type {part.dtype}")
        _within_limits(0, len(part))
    rows = np.column_stack([parts[i] for i in picked]).astype(np.float64)
    for row in np.flatnonzero(~np.isfinite(rows).all(axis=1)):
        raise LineError(None, f"row {row + 1} holds a value that is not finite")
    return Table(rows, 1, tuple(notes), steps, tuple(names[i] for i in picked if are_columns))
