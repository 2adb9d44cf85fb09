"""The look that all figures share, at the size at which they are printed, and saving them."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextToPath
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from gevrey_ood.reporting.labels import percent
from gevrey_ood.reporting.report_settings import Look
from gevrey_ood.results import tables
from gevrey_ood.results.columns import TABLES
from gevrey_ood.runs.files import atomic

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, RED, GREEN, PINK, ORANGE, SKY = COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9",
)  # fmt: skip
GREY = "#666666"
MARKERS = "osD^vP<"
"""In grey print, these tell the lines apart."""
NUMBERS = ["panel", "line", "x", "y", "low", "high", "seeds", "failed_share"]
SMALL, LARGE = 7, 8  # points
NARROWEST_PANEL, LINE, HANDLE = 1.6, 0.135, 0.36  # inches
_RC: Any = {
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # users' text stays text
    "font.size": SMALL,
    "axes.titlesize": SMALL,
    "axes.titlepad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.0,
    "lines.markersize": 2.8,
    "lines.markeredgewidth": 0.6,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.columnspacing": 0.9,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    **{f"{axis}tick.major.{key}": 2 for axis in "xy" for key in ("size", "pad")},
}


class Drawing(Figure):
    """A figure that keeps what it shows: a table for each line, with the `NUMBERS` columns."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.numbers: list[pd.DataFrame] = []
        self.columns = NUMBERS

    def table(self) -> pd.DataFrame:
        parts = self.numbers or [pd.DataFrame()]
        return pd.concat(parts, ignore_index=True).reindex(columns=self.columns)


def looks() -> Iterator[tuple[str, str]]:
    """Yield pairs of a colour and a marker. The first 42 all differ."""
    return zip(itertools.cycle(COLOURS), itertools.cycle(MARKERS))


class Labels(NamedTuple):
    title: str
    x: str
    y: str
    warning: str = ""
    """Shown even where titles are left out."""


@contextmanager
def panels(
    names: Sequence[Any],
    labels: Labels,
    look: Look,
    yscale: str = "log",
    sharey: bool = True,
    size: tuple[float, float] | None = None,
) -> Iterator[tuple[Drawing, dict[Any, Axes]]]:
    """Yield a figure and its panels, one for each step or text, and then add its legend.

    `size` is a panel's least width and its height, in inches.
    """
    with matplotlib.style.context(["default", _RC]):
        columns = max(1, min(len(names), int(look.width / (size[0] if size else NARROWEST_PANEL))))
        rows, each = -(-len(names) // columns), look.width / columns
        height = size[1] if size else min(0.95 * each, 2.1)
        figure = Drawing((look.width, rows * height + 0.25), layout="constrained")
        axes: dict[Any, Axes] = {}
        for i, name in enumerate(names):
            shared = axes[names[0]] if i and sharey else None
            axes[name] = panel = figure.add_subplot(rows, columns, i + 1, sharey=shared)
            panel.set(title=name if isinstance(name, str) else f"step {name}", yscale=yscale)
            panel.set_xlabel(wrap(labels.x, each - 0.3) if i + columns >= len(names) else "")
            panel.set_ylabel("" if i % columns else wrap(labels.y, min(0.8 * each, 1.8)))
            panel.tick_params(labelleft=not (sharey and i % columns))
        yield figure, axes
        for panel in axes.values():
            panel.set_title(wrap(panel.get_title(), each - 0.45))
            for axis in (panel.xaxis, panel.yaxis):
                label_ticks(axis, 4 if axis is panel.xaxis and each < 2.5 else 6)
        _add_legend(figure)
        if heading := "\n".join(filter(None, [labels.title if look.title else "", labels.warning])):
            heading = figure.suptitle(wrap(heading, look.width - 0.1, LARGE), size=LARGE).get_text()
            figure.set_figheight(figure.get_figheight() + LINE * (heading.count("\n") + 1))


def _inches(text: str, size: float = SMALL) -> float:
    measure, font = TextToPath().get_text_width_height_descent, FontProperties(size=size)
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / 72


def wrap(text: str, inches: float, size: float = SMALL) -> str:
    """Break lines after a space, a bracket or the like, but never in or before a number."""
    lines = []
    for line in text.splitlines():
        fitting = len(line) * inches / max(_inches(line, size), 1e-3)
        lines.append("")
        for word in _words(line, fitting - 2):
            if lines[-1] and len(lines[-1] + word.rstrip()) > fitting - 2 * (fitting < len(line)):
                lines.append("")
            lines[-1] += word
    return "\n".join(line.rstrip() for line in lines)


def _words(line: str, longest: float) -> Iterator[str]:
    """Split a line at spaces, and only a word that is too long at brackets and the like."""
    for word in re.split(r"(?<= )(?![\d=<>±−-])", line):
        is_short = len(word.rstrip()) <= longest
        yield from [word] if is_short else re.split(r"(?<=[(/_])(?![\d=<>±−-])", word)


def label_ticks(axis: Axis, most: int) -> None:
    """Label a log axis, with ticks between the powers of ten if it spans under two decades."""
    axis.set_minor_locator(NullLocator())
    low, high = axis.get_view_interval()
    if isinstance(axis.get_major_locator(), LogLocator):
        subs = (1,) if high > 60 * low else (1, 3) if high > 12 * low else (1, 2, 5)
        fine = MaxNLocator(most - 1, steps=[1, 2, 5, 10])
        axis.set_major_locator(fine if high < 5 * low else LogLocator(subs=subs, numticks=most + 1))
        axis.set_major_formatter(lambda value, _: short(value))


def short(value: float) -> str:
    """Format a number briefly, as 0.05, 200 or 1e−5."""
    if not value or 0.01 <= abs(value) < 1e4:
        return f"{value:.4g}"
    power = math.floor(math.log10(abs(value)) + 1e-9)
    return f"{value / 10**power:.3g}e{power}".replace("-", "−")


def _add_legend(figure: Drawing) -> None:
    """Put a legend below the panels, in as many columns as fit, and grow the figure to hold it."""
    entries: dict[str, Any] = {}
    for panel in reversed(figure.axes):  # the last step has every kind of line
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if not entries:
        return
    failed = figure.table().groupby("line")["failed_share"].max()
    width = figure.get_figwidth() - 0.1
    texts = [
        wrap(f"{name} (up to {percent(share)} failed)" if share > 0 else name, width - HANDLE)
        for name, share in ((name, _failed_share(failed, name.strip())) for name in entries)
    ]
    sizes = np.array([_inches(text) + HANDLE for text in texts])
    counts = range(min(4, len(texts)), 1, -1)
    fits = (n for n in counts if sum(map(max, np.array_split(sizes, n))) - 0.09 <= width)
    columns = next(fits, 1)
    lines = np.array_split([text.count("\n") + 1 for text in texts], columns)
    figure.set_figheight(figure.get_figheight() + LINE * max(map(sum, lines)))
    figure.legend(entries.values(), texts, loc="outside lower center", ncols=columns)


def _failed_share(failed: pd.Series, entry: str) -> float:
    """Return the largest share of failed answers among the lines that a legend's entry names."""
    return failed.get(entry, failed[[line.startswith(f"{entry}, ") for line in failed.index]].max())


def save(figure: Drawing, stem: Path) -> Path:
    """Write `stem`.png, `stem`.pdf and the figure's numbers, and return the first."""
    with matplotlib.style.context(["default", _RC]):
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        engine = figure.get_layout_engine()
        figure.set_layout_engine(None)  # or each file would be drawn twice
        for suffix, metadata in (("png", None), ("pdf", {"CreationDate": None})):
            with atomic(stem.with_name(f"{stem.name}.{suffix}")) as partial:
                figure.savefig(partial, format=suffix, dpi=250, metadata=metadata)
        figure.set_layout_engine(engine)
    tables.write(numbers_file(stem), figure.table())
    return stem.with_name(f"{stem.name}.png")


def numbers_file(stem: Path) -> Path:
    """Return `stem`.csv, or `stem`.figure.csv if the first name belongs to another table."""
    path, header = stem.with_name(f"{stem.name}.csv"), ",".join(NUMBERS).encode()
    taken = stem.name in TABLES or (path.exists() and not path.read_bytes().startswith(header))
    return path.with_suffix(".figure.csv") if taken else path
