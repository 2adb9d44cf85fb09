import numpy as np
import pytest
import torch

import gevrey_ood as go
from gevrey_ood.errors import UserError
from gevrey_ood.jobs.setup import new_member
from gevrey_ood.measurements.ablation import Ablation
from gevrey_ood.measurements.attention import Attention, token_names
from gevrey_ood.measurements.probes import Probes
from gevrey_ood.models.network_predictor import ScalarPredictor, SymbolPredictor
from gevrey_ood.tasks import LatentSpace
from tests.helpers import SMALL, TINY, only_run, plan_of, table, weights

RNG = np.random.default_rng


def untrained(overrides):
    plan = plan_of(*overrides.split())
    kind = SymbolPredictor if plan.task.space().classes else ScalarPredictor
    return kind(new_member(plan).network, plan.task.shape), plan.task.sample(RNG(0), 5)


@pytest.mark.parametrize(
    "overrides",
    [
        "task.n_demos=2",
        "task.n_demos=2 model.dropout=0.1",
        "task.n_demos=2 model=llama +model.options.num_key_value_heads=2",
        "task.n_demos=2 model=moe",
        "task=linear model=mini model.positions=alibi",
        "task=compose task.n_steps=3",
    ],
)
def test_activations_add_up_and_an_edit_changes_the_copy_alone(overrides):
    model, chains = untrained(overrides)
    found, prompts = go.activations(model, chains), chains[:, : model.shape[0]]
    before = model.rollout(prompts)
    parts = found["embedding"] + found["block1.attention"] + found["block1.mlp"]
    np.testing.assert_allclose(parts, found["block1"], atol=1e-5)
    pattern = found["block2.pattern"]
    np.testing.assert_allclose(pattern.sum(axis=3), 1, atol=1e-5)
    assert not np.triu(pattern, 1).any()
    same = go.edited(model, dict.fromkeys(found, lambda x: x))
    np.testing.assert_allclose(same.rollout(prompts), before, atol=1e-4)
    for name in found:
        changed = go.activations(go.edited(model, {name: lambda x: x.mul_(0)}), chains)
        assert not changed[name].any()
        assert not np.allclose(changed["block2"], found["block2"])
    patched = go.edited(model, {"block1": lambda x: found["block1"][::-1, : x.shape[1]].copy()})
    np.testing.assert_allclose(patched(prompts), before[::-1, 0], atol=1e-4)
    np.testing.assert_array_equal(model.rollout(prompts), before)


def test_other_networks_give_what_they_can_and_bad_input_says_what_there_is():
    model, chains = untrained("task.n_demos=2 model=mini model.mixer=gru")
    with pytest.warns(UserWarning, match="does not show its pattern, heads; it has embedding"):
        assert "block1.attention" in go.activations(model, chains)
    with pytest.warns(UserWarning, match="pattern, heads, attention, mlp"):
        found = go.activations(*untrained("task.n_demos=2 model.backbone=bloom"))
    assert list(found) == ["embedding", "block1", "block2"]
    with pytest.raises(UserError, match=r"'block3'; there are embedding, block1\.attention"):
        go.edited(model, {"block3": abs})
    with pytest.raises(
        UserError, match=r"must return the shape it gets, \(5, 7, 32\), not \(7, 32\)"
    ):
        go.edited(model, {"block1": lambda x: x[0]})(chains[:, :7])
    with pytest.raises(UserError, match="this predictor only answers"):
        go.activations(lambda seen: seen[:, 0], chains)


class Mean(go.Task):
    """Four standard normal numbers, whose mean is both the step and the latent."""

    name = "mean"

    @property
    def shape(self):
        return 4, 1

    def latent_space(self):
        def noise(rng, n):
            return (x := rng.normal(size=(n, 4))) - x.mean(axis=1, keepdims=True)

        def render(mean, noise):
            return np.column_stack([mean + noise, mean])

        return LatentSpace(lambda rng, n: rng.normal(0, 0.5, (n, 1)), render, noise)

    def sample(self, rng, n):
        space = self.latent_space()
        return space.render(space.draw(rng, n), space.noise(rng, n))


@pytest.fixture(scope="module")
def averager():
    """Head 2 of its one block attends evenly, and moves the mean of channel 0 to channel 1."""
    switches = "model=normfree model.layers=1 model.width=4 model.positions=none"
    network = plan_of(*switches.split()).model.create(np.zeros(5), np.ones(5))
    attention = network.backbone.h[0].attn
    with torch.no_grad():
        for weight in network.parameters():
            weight.zero_()
        network.read_in.weight[0, 0] = attention.c_attn.weight[0, 10] = 1
        attention.c_proj.weight[2, 1] = network.read_out.weight[0, 1] = 1
    return ScalarPredictor(network, (4, 1))


def test_ablation_finds_the_one_head_that_matters(averager):
    loss = go.evaluate(averager, Mean(), table=Ablation(n=4096)).set_index("activation")["loss"]
    assert list(loss.index) == ["none", "block1.head1", "block1.head2", "block1.mlp"]
    assert list(loss) == pytest.approx([0, 0, 0.25, 0], rel=0.06, abs=1e-12)


def test_probes_find_the_layer_that_holds_the_answer(averager):
    rows = go.evaluate(averager, Mean(), table=Probes(n=8192))
    assert list(rows["latent_r2"]) == pytest.approx([0.25, 1], abs=0.03)
    assert list(rows["readout_loss"]) == pytest.approx([0.1875, 0], abs=0.01)
    assert list(rows["latent_r2_shuffled"]) == pytest.approx([0, 0], abs=0.03)
    assert list(rows["readout_loss_shuffled"]) == pytest.approx([0.25, 0.25], abs=0.02)
    assert rows["model_loss"].max() < 1e-12


def test_the_errors_of_probes_count_groups_and_not_rows(averager):
    rows = RNG(0).normal(size=(400, 5)).repeat(9, axis=0)
    np.save("visits.npy", rows + 0.01 * RNG(1).normal(size=rows.shape))
    found = go.evaluate(
        averager, Mean(), go.make_shift("file", path="visits.npy"), table=Probes(n=2048)
    ).query("shift_type == 'file'")
    # A squared normal error spreads √2 times its mean, and 200 subjects are scored.
    for loss in ("readout_loss", "model_loss"):
        assert list(found[f"{loss}_se"] / found[loss]) == pytest.approx([0.1, 0.1], rel=0.25)


def test_attention_is_even_and_its_places_have_names(averager):
    rows = go.evaluate(averager, Mean(), table=Attention(tokens=3))
    np.testing.assert_allclose(rows["weight"], 1 / rows["query"].astype(float), rtol=1e-6)
    assert set(rows["key_place"]) == {"x2", "x3", "x4"}
    names = token_names(go.make_task("cot", n_demos=1))
    assert list(names.values()) == ["d1.x1", "d1.step1", "d1.step2", "query.x1", "query.step1"]


def test_an_edited_predictor_is_scored_as_a_model_of_its_own(run):
    model = go.load_run(run)
    both = model, go.edited(model, {"block1.mlp": lambda x: 0 * x})
    plain, cut = (go.evaluate(each, model.task, n=16, references=False).iloc[0] for each in both)
    assert cut["model"] == "gpt2+edited"
    assert plain["variant"] != cut["variant"] and plain["mse"] != cut["mse"]


RECALL = [*SMALL, "task=recall", "task.n_demos=3", "shift=length"]


@pytest.mark.parametrize("task", [TINY, pytest.param(RECALL, marks=pytest.mark.slow)])
def test_the_three_measurements_write_tables_and_figures(cli, task):
    cli("train", *task, "shift.grid=[]")
    before = weights(run := only_run())
    sizes = "measure.probes.n=32", "measure.ablation.n=8", "eval.figures=true"
    cli("evaluate", f"run={run}", "measure=[probes,ablation,attention]", *sizes)
    for name in ("probes", "ablation", "attention"):
        assert table(run, name)["shift_id"].nunique() == 2 and (run / f"{name}.png").exists()
    assert table(run, "probes")["latent_r2"].notna().all() and weights(run) == before
