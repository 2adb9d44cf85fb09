from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch

import gevrey_ood as go
from gevrey_ood.errors import UserError
from gevrey_ood.jobs.setup import new_member
from gevrey_ood.reporting.claims import judge
from gevrey_ood.reporting.report_settings import ClaimSpec
from gevrey_ood.training.feed import Draws
from gevrey_ood.training.feed import feed as feeding
from tests.helpers import SMALL, TINY, only_run, plan_of, table, weights

RNG = np.random.default_rng


@pytest.mark.parametrize("task", ["cot", "linear"])
def test_a_longer_chain_is_read_by_the_same_weights_and_scales(task):
    model = go.train(*TINY, f"task={task}", "model.max_length=20", "shift=length", "shift.factor=3")
    resized = model.at_length(3)
    longer = resized.task
    chains, known = longer.sample(RNG(0), 4), sum(model.shape) - 1 if task == "cot" else 17
    np.testing.assert_allclose(
        resized.teacher_forced(chains[:, :-1])[:, :known],
        model.teacher_forced(chains[:, :known]),
        atol=1e-5,
    )
    assert set(resized.model.spread.tolist()) == set(model.model.spread.tolist())
    assert model.shape == model.task.shape
    rows = table(model.path, "by_demo", shift_type="length", predictor="model")
    assert (rows["demos"].max(), set(rows["train_demos"])) == (6, {2})
    with pytest.raises(UserError, match="max_length="):
        go.evaluate(model, model.task, go.make_shift("length", factor=20))


@pytest.mark.slow
def test_the_test_length_changes_no_weight_and_a_factor_of_1_no_loss(cli):
    given = [*SMALL, "task=compose", "task.n_steps=3", "shift=length"]
    cli("train", *given, "shift.factor=1", "out=short")
    cli("train", *given, "shift.factor=14", "shift.grid=[1]")
    assert weights(only_run()) == weights(only_run("short"))
    rows = table(only_run(), predictor="model")
    same, none = (rows[rows["shift_id"] == name] for name in ("length(factor=1.0)", "none"))
    assert list(same["cross_entropy"]) == list(none["cross_entropy"])
    assert rows["step"].max() == 42
    assert table(only_run(), shift_type="length")["w1_upper"].isna().all()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("shift=length", "model.max_length=122 or more"),
        ("model.max_length=10", "model.max_length=62 or more"),
        ("task=compose shift=length shift.factor=6", "model.max_length=72 or more"),
        ("task=compose shift=length shift.factor=100", "shift.factor=100: task.n_steps=1200"),
    ],
)
def test_a_length_past_the_positions_is_refused_before_training(cli, tmp_path, overrides, cause):
    assert cause in cli("train", *overrides.split(), status=1).err
    assert not list(tmp_path.glob("runs/*"))


def test_mixed_lengths_and_offsets_are_a_function_of_the_batchs_number():
    def feed(start, rank=0, ranks=1):
        draws = Draws(new_member(plan_of("task=compose")), 4, False, rank, ranks)
        return list(islice(feeding([draws], start, torch.device("cpu")), 99 - start))

    whole = feed(0)
    assert {batch.chains.shape[1] for batch in whole} == set(range(3, 26, 2))
    numbers = torch.cat([batch.positions.flatten() for batch in whole])
    assert (numbers.min(), numbers.max()) == (0, 63)
    for batch, half in zip(whole[40:], feed(40, 1, 2), strict=True):
        assert torch.equal(batch.chains[2:], half.chains)
        assert torch.equal(batch.positions[2:], half.positions)
        steps = batch.chains.shape[1] // 2
        assert steps == 12 or batch.labels.tolist() == list(range(steps, 2 * steps))


@pytest.mark.filterwarnings("ignore:a chain with no scratchpad")
@pytest.mark.slow
def test_cot_with_no_scratchpad_has_the_same_final_answers():
    full, direct = (go.make_task("cot", n_demos=2, scratchpad=s) for s in (True, False))
    kept = full.sample(RNG(0), 8)[:, [0, 2, 3, 5, 6, 8]]
    np.testing.assert_array_equal(direct.sample(RNG(0), 8), kept)
    assert plan_of().id == "cot-2cb3ae06" != plan_of("task.scratchpad=false").id
    rows = pd.concat(
        go.evaluate(task.references()["constant"], task, n=64, references=False).assign(
            variant=str(task.scratchpad), series=""
        )
        for task in (full, direct)
    )
    sides = {"left": "True", "right": "False"}
    sides = {k: {"column": "loss", "where": {"variant": v}} for k, v in sides.items()}
    where = {"step": "last", "mode": "autoregressive"}
    claim = ClaimSpec.parse({"claim": "", "rule": "equal", "where": where} | sides)
    assert "ratio 1)" in judge([claim], {"results": rows})["evidence"][0]


def test_drift_gives_the_first_demonstrations_another_latent():
    task, shift = go.make_task("cot", n_demos=4), go.make_shift("drift", share=0.5)
    chains, plain = shift.sample(task, RNG(0), 500), task.sample(RNG(0), 500)
    np.testing.assert_array_equal(chains[:, 6:], plain[:, 6:])
    z = chains.reshape(500, 5, 3)
    theta = (task.sigma_inverse(z) - np.pad(z[..., :-1], ((0, 0), (0, 0), (1, 0)))).round()
    assert (theta[:, 0] == theta[:, 1]).all() and (theta[:, 1] != theta[:, 2]).any(axis=1).all()
    rows = go.evaluate(task.references()["solver"], task, shift, n=64, distance_pairs=64)
    assert rows.query("shift_type == 'drift'")["mse_forecast"].isna().all()
