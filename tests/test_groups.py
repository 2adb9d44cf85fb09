"""Grouped, ordered and repeated rows neither leak into the held-out part nor look like a shift."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import gevrey_ood as go
from gevrey_ood.evaluation.scoring import score, under
from gevrey_ood.tasks import FileShift, FileTask, NoShift
from gevrey_ood.tasks.spaces import Numbers, Symbols
from gevrey_ood.tasks.streams import Stream, generator
from gevrey_ood.theory.dependence import find_groups
from gevrey_ood.theory.groups import Grouped
from gevrey_ood.theory.near_copies import near_copies

QUICK = {"references": False, "bounds": False, "hull": False, "distance": False}


def visits(rng, sizes=(10,) * 60, noise=0.02):
    rows = rng.normal(size=(len(sizes), 4)).repeat(sizes, axis=0)
    return rows + noise * rng.normal(size=rows.shape)


def series(rng, n=600, rho=0.8):
    return lfilter([(1 - rho**2) ** 0.5], [1, -rho], rng.normal(size=(n + 200, 4)), axis=0)[200:]


def design(rng):
    levels = rng.integers([4, 4, 3], size=(400, 3))
    return np.column_stack([levels, levels.prod(axis=1) + rng.normal(size=400)])


def in_order(rng):
    rows = rng.normal(size=(300, 4))
    return rows[np.argsort(rows[:, 3])]


def by_date(rows, subjects=60):
    return rows.reshape(subjects, -1, 4).swapaxes(0, 1).reshape(-1, 4)


TABLES = {
    "independent": lambda rng: rng.normal(size=(200, 4)),
    "visits": visits,
    "uneven visits": lambda rng: visits(rng, rng.integers(3, 18, 60)),
    "noisy visits": lambda rng: visits(rng, noise=1),
    "visits by date": lambda rng: by_date(visits(rng, noise=1)),
    "shuffled visits": lambda rng: rng.permutation(visits(rng, (4,) * 40)),
    "series": series,
    "design": design,
    "sorted": in_order,
    "ten copies": lambda rng: rng.permutation(rng.normal(size=(50, 4)).repeat(10, axis=0)),
}


def grouped(rows):
    return Grouped(rows, find_groups(rows, rows.shape[1] - 1))


def task_of(rows, **keys):
    np.save("rows.npy", rows)
    return FileTask(path="rows.npy", n_steps=1, **keys)


def zero(seen):
    return np.zeros(len(seen))


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.slow
def test_an_interval_covers_the_true_mean(name):
    rng = np.random.default_rng(0)
    samples = (grouped(TABLES[name](rng)) for _ in range(400))
    means, errors = np.transpose([sample.mean(sample.rows[:, 3]) for sample in samples])
    truth = 1.5 * 1.5 if name == "design" else 0
    assert np.mean(np.abs(means - truth) < 1.96 * errors) >= 0.92
    assert errors.mean() < 2 * means.std() or name == "sorted"


@pytest.mark.slow
@pytest.mark.parametrize("symbols", [False, True])
@pytest.mark.parametrize("name", TABLES)
def test_two_files_of_one_population_show_no_shift(name, symbols):
    rng, space, alarms, covered = (
        np.random.default_rng(0),
        Symbols(8) if symbols else Numbers(),
        0,
        0,
    )
    for _ in range(100):
        both = [TABLES[name](rng) for _ in "xy"]
        x, y = (grouped(np.floor(2 * rows) % 8 if symbols else rows) for rows in both)
        bracket = space.bracket(*(z.with_rows(z.rows[:, :3]) for z in (x, y)), False, rng)[0]
        by_column = space.column_moves(x, y)[1].any()
        alarms += bracket.detected or by_column or space.moved_together(x, y, rng)
        covered += bracket.lower.value == 0
    assert alarms <= 8 and covered >= 92


@pytest.mark.parametrize("space", [Numbers(), Symbols(4)])
def test_pairs_of_one_distribution_show_no_shift(space):
    rng = np.random.default_rng(0)
    pairs = rng.integers(4, size=(100, 2, 64, 5)).astype(float)
    found = [space.bracket(*map(Grouped.of, pair), True, rng)[0] for pair in pairs]
    assert sum(bracket.detected for bracket in found) <= 8
    assert sum(bracket.lower.value <= 1.96 * bracket.lower.se for bracket in found) >= 92


def test_the_errors_of_a_paired_bracket_cover_a_known_distance():
    rng, truth = np.random.default_rng(0), 0.5 * stats.chi(3).mean()
    found = [go.bracket_distance(x, 1.5 * x, paired=True) for x in rng.normal(size=(200, 200, 3))]
    low, high = np.transpose([(b.lower, b.upper) for b in found], (1, 2, 0))
    assert np.mean((low[0] - 1.96 * low[1] < truth) & (truth < high[0] + 1.96 * high[1])) >= 0.92


@pytest.mark.parametrize("name", TABLES)
def test_a_true_shift_is_still_detected(name):
    rng = np.random.default_rng(0)
    x, y = TABLES[name](rng), TABLES[name](rng)
    moved = Numbers().column_moves(grouped(x), grouped(y + np.array([0, 2, 0, 0])))[1]
    assert list(moved) == [False, True, False, False]


@pytest.mark.parametrize("seed", range(5))
def test_no_subject_is_on_both_sides_with_no_key_set(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(5, 30, 60)
    parts = task_of(visits(rng, sizes), split_seed=seed).parts
    subjects = [set(np.arange(60).repeat(sizes)[rows]) for rows in parts.values()]
    assert sum(map(len, subjects)) == 60


@pytest.mark.parametrize(
    ("subjects", "noise"),
    [
        (np.tile(np.arange(60), 10), 1),
        (np.tile(np.arange(300), 2), 0.5),
        (np.r_[0:500, 0:60], 1e-3),
        (np.random.default_rng(0).integers(80, size=600), 0.02),
    ],
    ids=["a panel by date", "two waves", "some rows augmented", "shuffled near copies"],
)
@pytest.mark.parametrize("width", [4, 30])
def test_nor_is_a_subject_whose_rows_are_far_apart(subjects, noise, width):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, width))[subjects] + noise * rng.normal(size=(len(subjects), width))
    parts = task_of(rows).parts.values()
    assert sum(len(set(subjects[own])) for own in parts) == len(set(subjects))


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.normal(size=(400, 1)) ** [1, 2, 3],
        lambda rng: np.column_stack([rng.integers(4, size=(400, 3)), rng.normal(size=400)]),
        lambda rng: rng.normal(size=(400, 4)) * (rng.random((400, 4)) < 0.3),
        lambda rng: rng.permutation(visits(rng, (80,) * 5)),
    ],
    ids=["a curve", "categories", "many zeros", "five classes"],
)
def test_independent_rows_are_no_near_copies(make):
    rows = np.unique(make(np.random.default_rng(0)), axis=0)
    assert len(set(near_copies(rows, 12))) == len(rows)


def test_a_panel_shows_even_if_its_visits_are_only_faintly_alike():
    rng = np.random.default_rng(0)
    counts = [grouped(by_date(visits(rng, noise=3))).count for _ in range(50)]
    assert counts.count(60) >= 40
    assert sum(grouped(rng.normal(size=(600, 4))).count < 600 for _ in range(200)) <= 8


def test_a_season_is_no_panel():
    hours = np.arange(960) % 24
    rows = np.random.default_rng(0).normal(size=(960, 3)) + np.sin(hours * np.pi / 12)[:, None]
    assert (np.diff(grouped(np.column_stack([np.eye(24)[hours], rows])).groups) >= 0).all()


def test_copying_the_nearest_row_of_a_time_series_gains_nothing():
    rng, losses = np.random.default_rng(0), []
    for seed in range(10):
        task = task_of(series(rng, 2000, 0.98), split_seed=seed)
        train, test = task.training_rows(), task.test_rows()
        nearest = cdist(test[:, :3], train[:, :3]).argmin(axis=1)
        losses.append(np.mean((train[nearest, 3] - test[:, 3]) ** 2))
    assert np.mean(losses) == pytest.approx(2, rel=0.25)


def test_independent_rows_are_held_out_in_blocks_and_keep_their_plain_error():
    task = task_of(np.random.default_rng(1).normal(size=(1000, 3)))
    assert task.facts() == {
        "test": 150,
        "validation": round(1000 * task.validation_share),
        "train": 850 - round(1000 * task.validation_share),
    }
    assert (np.diff(task.parts["test"]) > 1).sum() < 15
    row = go.evaluate(zero, task, **QUICK).iloc[0]
    assert row["mse_se"] == pytest.approx(stats.sem(task.test_rows()[:, 2] ** 2))


@pytest.mark.slow
def test_the_held_out_interval_covers_the_loss_on_new_subjects():
    rng, covered = np.random.default_rng(0), 0
    for seed in range(200):
        rows = visits(rng, (8,) * 150)
        rows[:, 3] = np.sqrt(stats.norm.cdf(rows[:, 3]))  # its mean square is 1/2
        task = task_of(rows, split_seed=seed)
        model = {"zero": task.space().predictor(zero, task.shape)}
        row = score(task, model, under(task, NoShift(), 0, 0))[0]
        covered += abs(row["mse"] - 0.5) < 1.96 * row["mse_se"]
    assert covered >= 0.92 * 200


@pytest.mark.parametrize("symbols", [None, 50])
def test_copies_of_a_files_rows_leave_its_errors_as_they_were(symbols):
    rng = np.random.default_rng(0)
    task = task_of(rng.integers(50, size=(100, 5)), symbols=symbols)
    rows = rng.integers([50, 50, 50, 50, 3], size=(500, 5))
    np.save("once.npy", rows)
    np.save("tenfold.npy", rng.permutation(rows.repeat(10, axis=0)))
    once, tenfold = (
        go.evaluate(zero, task, FileShift(path=name), **QUICK).iloc[-1]
        for name in ("once.npy", "tenfold.npy")
    )
    for column in ("accuracy_se", "exact_match_se") if symbols else ("mse_se", "nmse_se"):
        assert tenfold[column] == pytest.approx(once[column], rel=0.01)


def named_visits(path, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(visits(rng), columns=list("abcy"))
    frame.insert(1, "subject", [f"S {i // 10}" for i in range(600)])
    frame = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
    getattr(frame, f"to_{Path(path).suffix[1:]}")(path, index=False)
    return frame


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_group_by_keeps_shuffled_subjects_whole_and_is_counted(suffix):
    frame, other = named_visits(f"a.{suffix}", 0), named_visits(f"b.{suffix}", 1)
    task = go.make_task("file", path=f"a.{suffix}", n_steps=1, group_by="subject")
    assert task.shape == (3, 1) and not task.notes()
    assert sum(frame["subject"][rows].nunique() for rows in task.parts.values()) == 60
    row = go.evaluate(zero, task, FileShift(path=f"b.{suffix}"), references=False).iloc[-1]
    by_subject = (other["y"] ** 2).groupby(other["subject"]).mean()
    widening = stats.t.ppf(0.975, 59) / stats.norm.ppf(0.975)
    assert row["mse_se"] == pytest.approx(stats.sem(by_subject) * widening)
    assert not row["shift_detected"]


def test_a_row_that_two_groups_share_is_not_trained_on_if_it_is_held_out():
    frame = named_visits("a.csv", 0)
    pd.concat([frame, frame.assign(subject=frame["subject"] + "b")]).to_csv("a.csv", index=False)
    task = FileTask(path="a.csv", n_steps=1, group_by="subject")
    assert task.count_trained_on(task.test_rows()) == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.drop(columns="subject"), "group_by=subject: .* no such column"),
        (lambda t: t.assign(subject=t["subject"].mask(t.index == 4)), "row 5 has no subject"),
        (lambda t: t.assign(subject=t.index % 2), "has 2 group"),
    ],
)
def test_groups_that_cannot_be_used_are_refused(change, cause):
    change(named_visits("a.csv", 0)).to_csv("a.csv", index=False)
    with pytest.raises(ValueError, match=cause):
        FileTask(path="a.csv", n_steps=1, group_by="subject").facts()


def test_a_stored_task_keeps_its_groups_and_they_name_the_run():
    frame = named_visits("a.csv", 0)
    task = FileTask(path="a.csv", n_steps=1, group_by="subject")
    stored = task.changed(**task.store(Path.cwd()))
    assert stored.identity() == task.identity()
    assert np.array_equal(stored.test_rows(), task.test_rows())
    frame.assign(subject=frame.index % 50).to_csv("b.csv", index=False)
    assert task.changed(path="b.csv").identity() != task.identity()


def test_split_rows_is_the_split_of_runs_from_before_blocks():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    task = task_of(rows, split="rows", validation_share=0.05)
    by_bytes = np.argsort(np.argsort([row[:2].tobytes().hex() for row in rows]))
    ranks = generator(0, Stream.SPLIT).permutation(200)[by_bytes]
    assert np.array_equal(task.test_rows(), rows[ranks < 30])
    assert np.array_equal(task.training_rows(), rows[ranks >= 40])
