"""A user's whole network as `model.backbone`."""

import sys

import numpy as np
import pytest
import torch

import gevrey_ood as go
from gevrey_ood.errors import UserError
from tests.helpers import ROOT, TINY, all_runs, meta, only_run, plan_of, table, write

LOOPED = "model.backbone=looped.Looped"
QUICK = [*TINY, "shift=none", "eval.smoothness=false", "eval.references=false", "eval.hull=false"]
NETWORKS = """
    import torch
    from torch import nn

    class Doubling(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.places, self.cell = nn.Embedding(99, width), nn.Identity()
            self.twice, self.embedding = Twice(), nn.Identity()

        def forward(self, x):
            self.places(torch.arange(x.shape[1]))
            x = torch.stack([self.cell(token) for token in x.unbind(1)], 1)
            return self.embedding(self.twice(self.twice(self.twice(x))))

    class Twice(nn.Module):
        def forward(self, x):
            return 2 * x

    class Halting(Doubling):
        def forward(self, x):
            return self.twice(x) if x.shape[0] != 2 else self.twice(self.twice(x) / 2)

    class Peeking(Doubling):
        def forward(self, x):
            return x + x.mean(1, keepdim=True)

    class Mixing(Doubling):
        def forward(self, x):
            return x + x.mean(0)

    class Sinking(Doubling):
        def forward(self, x):
            return x.flip(1) if x.shape[1] > 12 else x
"""


def train(*overrides):
    write("mine/looped.py", (ROOT / "examples/looped.py").read_text())
    write("mine/networks.py", NETWORKS)
    return go.train(*QUICK, *overrides, config_dir="mine")


def some_chains(model, n=4):
    return model.task.sample(np.random.default_rng(0), n)


@pytest.mark.slow
def test_a_backbone_gets_the_whole_pipeline(cli):
    looks = ["measure=[probes,ablation]", "measure.probes.n=16", "measure.ablation.n=4"]
    more = ["trainer.snapshots=2", "adapt=finetune", "adapt.steps=1", "+model.options.loops=2"]
    given = [*TINY, LOOPED, "shift.grid=[]", *looks, *more]
    told = cli("train", "--config-dir", ROOT / "examples", *given).err
    assert "model.layers has no effect: model.backbone=looped.Looped ignores it" in told
    run = only_run()
    assert list(meta(run)["files"]) == ["looped.py"]
    probed = table(run, "probes", shift_type="none")["activation"]
    assert list(probed) == ["embedding", "block@1", "block@2", "norm", "output"]
    losses = table(run, "ablation", shift_type="none").set_index("activation")["loss"]
    assert losses[["none", "block.self_attn@1", "block.self_attn@2"]].is_unique
    assert len(table(run, "smoothness")) and len(table(run, "trajectory"))
    assert table(run)["predictor"].str.contains("finetune").any()
    model = go.load_run(run)
    chains = some_chains(model)
    whole_passes = go.edited(model, {}).double().both_modes(chains)
    for cached, whole in zip(model.double().both_modes(chains), whole_passes, strict=True):
        np.testing.assert_allclose(cached, whole, rtol=1e-11)


@pytest.mark.parametrize(
    "case",
    [
        "task=recall model.positions=none",
        "task=recall model.positions=coupled",
        "task=linear task.tokens=interleaved model.max_length=12",
    ],
)
def test_a_backbone_reads_symbols_vectors_and_longer_chains(case):
    model = train(LOOPED, *case.split())
    rows = go.evaluate(model, model.task, go.make_shift("length", factor=2), n=8, references=False)
    longer = rows[rows["shift_type"] == "length"][model.task.space().metric]
    assert len(longer) and np.isfinite(longer).all()
    assert (model.model.backbone.wpe is None) == ("none" in case)


def test_each_call_of_a_module_has_its_own_name():
    model = train("model.backbone=networks.Doubling")
    found = go.activations(model, chains := some_chains(model))
    assert list(found) == ["embedding@1", "twice@1", "twice@2", "twice@3", "embedding@2", "output"]
    for call in (1, 2, 3):
        np.testing.assert_array_equal(found[f"twice@{call}"], 2**call * found["embedding@1"])
    changed = go.edited(model, {"twice@2": lambda x: x + 1})
    after = go.activations(changed, chains)
    np.testing.assert_array_equal(after["twice@1"], found["twice@1"])
    np.testing.assert_allclose(after["output"], found["output"] + 2, atol=1e-5)
    same = go.edited(model, {"output": lambda x: x + 2})
    prompts = chains[:, : model.shape[0]]
    np.testing.assert_allclose(changed.rollout(prompts), same.rollout(prompts), rtol=1e-4)


def test_calls_that_vary_in_number_are_not_misnamed():
    model = train("model.backbone=networks.Halting")
    with pytest.raises(UserError, match="calls its Twice 2 times in one pass and 1 times"):
        go.activations(model, some_chains(model, 2))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("model.backbone=networks.Peeking", "model.backbone=networks.Peeking sees later tokens"),
        ("model.backbone=networks.Mixing", "model.backbone=networks.Mixing mixes the prompts"),
        ("model.backbone=networks.Twice", "model.backbone=networks.Twice cannot be built"),
        ("model.backbone=networks.Absent", "model.backbone=networks.Absent: cannot import"),
        (f"{LOOPED} +model.options.turns=2", f"{LOOPED} cannot be built .*turns"),
        (f"{LOOPED} model.positions=rotary", "model.positions=rotary acts inside"),
        (
            "model.backbone=networks.Sinking model.positions=none task=recall shift=length "
            "shift.factor=8",
            "model.backbone=networks.Sinking sees later tokens",
        ),
    ],
)
def test_a_bad_backbone_is_refused_before_training(given, message):
    with pytest.raises(UserError, match=message):
        train(*given.split())
    assert not all_runs()


@pytest.mark.slow
def test_a_backbones_code_is_in_the_hash_and_what_it_ignores_is_not():
    first = train(LOOPED).path
    ignored = [
        "model=mini",
        "model.heads=5",
        "model.norm=rms",
        "model.dropout=0.5",
        "model.mixer=a.B",
    ]
    assert train(LOOPED, *ignored).path == first
    for key in ("+model.options.loops=2", "model.positions=none", "model.init_std=1"):
        assert plan_of(*QUICK, LOOPED, key).id != first.name
    write("mine/looped.py", (ROOT / "examples/looped.py").read_text().replace("=3", "=4"))
    del sys.modules["looped"]
    assert plan_of(*QUICK, LOOPED).id != first.name


def test_a_plain_module_is_evaluated():
    task = go.make_task("linear", n_demos=2)
    module = torch.nn.Linear(task.shape[0], 1)
    weight, bias = (part.detach().double().numpy() for part in module.parameters())
    found, expected = (
        go.evaluate(predictor, task, n=16, smoothness=False, references=False)["mse"]
        for predictor in (module, lambda seen: seen @ weight[0] + bias)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)
