"""The look that all figures share, and saving them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from gevrey_ood.runs.files import atomic

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, RED, GREEN, PINK, ORANGE, SKY = COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9",
)  # fmt: skip
GREY = "#666666"
COLUMNS = 3
_RC: Any = {
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "legend.fontsize": 8,
    "legend.frameon": False,
}


def literal(text: object) -> str:
    """Users' text, safe from being read as a formula or as a hidden legend entry."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


@contextmanager
def panels(
    steps: Sequence[Any], title: str, xlabel: str, ylabel: str, sharey: bool = True
) -> Iterator[tuple[Figure, dict[Any, Axes]]]:
    """A figure with a log-scale panel for each step, or each text, and one legend below them."""
    with matplotlib.style.context(["default", _RC]):
        columns, rows = min(len(steps), COLUMNS), -(-len(steps) // COLUMNS)
        figure = Figure((max(5.6, 3.5 * columns), 1.2 + 2.7 * rows), layout="constrained")
        axes: dict[Any, Axes] = {}
        for i, step in enumerate(steps):
            shared = axes[steps[0]] if i and sharey else None
            axes[step] = figure.add_subplot(rows, columns, i + 1, sharey=shared)
            heading = literal(step) if isinstance(step, str) else f"step {step}"
            axes[step].set(title=heading, xlabel=literal(xlabel), yscale="log")
            axes[step].set_ylabel("" if i % columns else ylabel)
            axes[step].yaxis.set_minor_locator(NullLocator())
        yield figure, axes
        entries: dict[str, Any] = {}
        for panel in reversed(axes.values()):  # the last step has every kind of line
            handles, labels = panel.get_legend_handles_labels()
            entries |= dict(zip(labels, handles, strict=True))
        inches = 0.55 + 0.06 * max(map(len, entries), default=0)  # a handle, and its text
        width = min(4, max(1, int(figure.get_figwidth() / inches)))
        extra_rows = max(0, -(-len(entries) // width) - 3)  # these would squeeze the panels
        figure.set_figheight(figure.get_figheight() + 0.17 * extra_rows)
        figure.legend(entries.values(), list(entries), loc="outside lower center", ncols=width)
        figure.suptitle(literal(title), fontsize=10)


def save(figure: Figure, stem: Path) -> Path:
    """Write `stem`.png and `stem`.pdf; returns the first."""
    with matplotlib.style.context(["default", _RC]):
        for suffix, metadata in (("png", None), ("pdf", {"CreationDate": None})):
            with atomic(stem.with_name(f"{stem.name}.{suffix}")) as partial:
                figure.savefig(partial, format=suffix, dpi=200, metadata=metadata)
            figure.set_layout_engine("none")  # the layout is settled; solving it again is slow
    return stem.with_name(f"{stem.name}.png")
