"""The authors' two JSON layouts: a line for each chain, or cot examples under their latents."""

import json
import re
from typing import Any

from gevrey_ood.datafiles.columns import Cells, Hints, LineError, Table
from gevrey_ood.datafiles.delimited import Row, parse_rows

DECODER = json.JSONDecoder(object_pairs_hook=tuple)


def read_json(lines: list[str], hints: Hints) -> Table:
    if hints.columns or not (filled := [(i, t) for i, t in enumerate(lines, 1) if t.strip()]):
        raise LineError(None, "JSON has no columns to choose" if hints.columns else "no chains")
    if re.match(r'\s*\{\s*"[^"]*"\s*:\s*\[\s*\[', "".join(lines[:20])):
        latents = _decode(0, "\n".join(lines)).values()
        rows = [(0, _cells(example)) for own in latents for example in own]
        size = len(rows[0][1])
        return Table(parse_rows(rows, range(size), size), examples=tuple(map(len, latents)))
    shape = [len(_cells(_decode(*filled[0]).get(key))) for key in ("input", "output")]

    def row(line: int, text: str) -> Row:
        prompt, steps = map(_cells, map(_decode(line, text).get, ("input", "output")))
        if not prompt or [len(prompt), len(steps)] != shape:
            wanted = 'each line needs as many under "input" and "output" as the first'
            raise LineError(line, f"{len(prompt)} inputs and {len(steps)} outputs; {wanted}")
        return line, prompt + steps

    numbers = parse_rows((row(*each) for each in filled), range(sum(shape) or 1), sum(shape))
    return Table(numbers, filled[0][0], n_steps=shape[1])


def _cells(value: Any) -> Cells:
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return [] if value is None else text.split()


def _decode(line: int, text: str) -> dict[str, Any]:
    try:
        pairs = DECODER.decode(text)
        record = {key.strip().lower(): value for key, value in pairs}
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise LineError(line, f"not one whole JSON object ({error})") from None
    if len(record) < len(pairs):
        raise LineError(line, "a key is repeated")
    return record
