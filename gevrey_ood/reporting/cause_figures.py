"""Figures on why a model fails: its loss beside two distances, its probes and its attention."""

import numpy as np
import pandas as pd

from gevrey_ood.reporting import lines, style
from gevrey_ood.reporting.labels import LABELS, shift_names
from gevrey_ood.reporting.loss import loss_label
from gevrey_ood.reporting.report_settings import FigureSpec, Look
from gevrey_ood.theory.arrays import without_round_off

MOST_TICKS = 7


def beside_w1(rows: pd.DataFrame, spec: FigureSpec, look: Look, warning: str = "") -> style.Drawing:
    """Draw the rows of `hull_points` against each distance, with their rank correlation."""
    distances = [name for name in ("w1_upper", "hull_distance") if rows[name].notna().any()]
    which = "last autoregressive\n" if rows["step"].max() > 1 else ""
    labels = style.Labels(spec.title, "", which + loss_label(rows), warning)
    with style.panels(distances, labels, look) as (figure, axes):
        for name, panel in axes.items():
            pairs = rows[[name, "loss"]].dropna().to_numpy(float)
            ranks = pd.DataFrame(without_round_off(pairs)).rank()
            shown = len(ranks) > 3 and ranks.nunique().min() > 1
            title = f"rank correlation {ranks.corr().iloc[0, 1]:.2f}" if shown else ""
            panel.set(title=title, xlabel=LABELS[name])
            kinds = rows.groupby(rows["shift_side"].fillna(rows["shift_type"]))
            for (kind, own), (colour, marker) in zip(kinds, style.looks(), strict=False):
                points = own.assign(x=own[name], y=own["loss"])
                lines.draw_line(panel, points, "y", kind, ls="none", color=colour, marker=marker)
        axes["hull_distance"].axvline(
            rows["hull_floor"].mean(), color=style.GREY, ls=":", label="no shift"
        )
    return figure


def probes_figure(rows: pd.DataFrame, look: Look) -> style.Drawing:
    """Draw each layer's two scores, with their controls and the model's own loss."""
    columns = {"R² of the latent": "latent_r2", "loss of a new read-out": "readout_loss"}
    headings = [heading for heading, column in columns.items() if rows[column].notna().any()]
    layers = list(rows["activation"].unique())
    rows = rows.assign(x=rows["activation"].map(layers.index), x_name=rows["activation"])
    shifts = rows.groupby(rows["shift_id"].replace(shift_names(rows)), sort=False)
    labels = style.Labels(f"{rows['task'].iloc[0]}: what each layer holds", "", "")
    with style.panels(headings, labels, look, "linear", False) as (figure, axes):
        for heading, panel in axes.items():
            is_loss = (column := columns[heading]) == "readout_loss"
            panel.set_yscale("log" if is_loss else "linear")
            for (name, own), (colour, marker) in zip(shifts, style.looks(), strict=False):
                lines.draw_line(panel, own, column, name, color=colour, marker=marker)
                lines.draw_line(
                    panel, own, f"{column}_shuffled", "shuffled targets", color=colour, ls=":"
                )
                if is_loss:
                    lines.draw_line(panel, own, "model_loss", "the model", color=colour, ls="--")
            # These lines come in every shift's colour, so the legend shows them in grey.
            if is_loss:
                panel.plot([], [], color=style.GREY, ls="--", label="the model")
            panel.plot([], [], color=style.GREY, ls=":", label="shuffled targets")
            lines.name_places(panel, layers)
    return figure


def attention_figure(rows: pd.DataFrame, look: Look) -> style.Drawing:
    """Draw each head's attention under each shift, with darker cells for larger square roots."""
    heading = rows["activation"] + ",\n" + rows["shift_id"].replace(shift_names(rows))
    heads = pd.factorize(rows["activation"])[0]
    names = list(heading.iloc[np.argsort(heads, kind="stable")].unique())
    labels = style.Labels(f"{rows['task'].iloc[0]}: mean attention", "attended to", "attending")
    with style.panels(names, labels, look, "linear", False, (1.6, 1.8)) as (figure, axes):
        for name, panel in axes.items():
            own = rows[heading == name]
            grid = own.pivot(index="query", columns="key", values="weight").to_numpy(float)
            image = panel.imshow(
                np.sign(grid) * np.abs(grid) ** 0.5, "RdBu", vmin=-1, vmax=1, aspect="auto"
            )
            places = own.drop_duplicates("query")["query_place"].to_numpy()
            ticks = np.unique(np.linspace(0, len(places) - 1, MOST_TICKS).round().astype(int))
            panel.set_xticks(ticks, places[ticks], rotation=90)
            panel.set_yticks(ticks, places[ticks])
            panel.grid(False)
            last = own[own["query"] == own["query"].max()]
            lines.record(panel, last.assign(x=last["key_place"]), "weight", "the last token")
        bar = figure.colorbar(image, ax=list(axes.values()), location="bottom", aspect=40)
        weights = np.array([-1, -0.25, 0, 0.04, 0.25, 0.5, 1])
        bar.set_ticks(np.sign(weights) * np.abs(weights) ** 0.5, labels=[f"{w:g}" for w in weights])
        bar.ax.set_xlim(left=-1 if (rows["weight"] < 0).any() else 0)
    return figure
