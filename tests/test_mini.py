import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.func import functional_call, stack_module_state, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import GPT2Config, GPT2Model

import gevrey_ood as go
from gevrey_ood.errors import UserError
from gevrey_ood.jobs.setup import new_member
from gevrey_ood.models.network_predictor import ScalarPredictor
from gevrey_ood.networks.mixers import GRU, _alibi, _rotated
from gevrey_ood.reporting.claims import judge
from gevrey_ood.reporting.report_settings import ClaimSpec
from gevrey_ood.reporting.summary import over_seeds
from tests.helpers import ROOT, SMALL, TINY, meta, only_run, plan_of, table, weights, write

SWITCHED = [
    "model.norm=rms model.mlp=gated model.positions=rotary",
    "model.norm=none model.mlp=bilinear model.positions=alibi model.conv=2",
    "model.mixer=linear_attention model.positions=rotary model.last_norm=false",
    "model.mixer=linear_attention model.positions=none model.conv=1",
    "model.mixer=gru model.conv=3",
    "model.mixer=examples.averaging.Decaying +model.options.decay=0.5",
    "model.dropout=0.1",
]


def untrained(switches="", task="task.n_demos=3 task.n_steps=3"):
    plan = plan_of("model=mini", *task.split(), *switches.split())
    chains = plan.task.sample(np.random.default_rng(0), 6)
    return ScalarPredictor(new_member(plan).network, plan.task.shape), chains, plan


@pytest.mark.parametrize("switches", SWITCHED)
def test_every_switch_is_causal_caches_exactly_and_is_stored(switches, tmp_path):
    model, chains, plan = untrained(switches)
    wide, tokens = model.double(), chains[:, :-1]
    for position in range(tokens.shape[1]):
        changed = tokens + (np.arange(tokens.shape[1]) == position)
        moved = abs(wide.teacher_forced(changed) - wide.teacher_forced(tokens)).max(axis=0)
        assert (moved[:position] < 1e-14).all()
        assert (moved[position : position + 3] > 1e-10).all()
    forced, free = wide.both_modes(chains)
    assert wide.uses_cache
    seen = chains[:, :13]
    for _ in range(3):
        seen = np.column_stack([seen, wide(seen)])
    np.testing.assert_allclose(free, seen[:, 13:], atol=1e-12)
    np.testing.assert_allclose(forced, wide.teacher_forced(tokens), atol=1e-12)
    plan.model.save(model.model, tmp_path)
    stored = plan.model.load(tmp_path, plan.task.shape, "cpu")
    np.testing.assert_array_equal(stored.rollout(seen[:, :13]), model.rollout(seen[:, :13]))


STACKED = [
    *(f"task.n_demos=2 {switches}" for switches in ["", *SWITCHED]),
    "task=linear task.n_demos=3",
    "task=recall task.n_demos=3",
    "task=compose task.n_steps=3 model.positions=coupled",
]


@pytest.mark.filterwarnings("error:.*performance drop")
@pytest.mark.parametrize("overrides", STACKED)
def test_a_stack_of_networks_is_batched_and_traced_and_answers_as_its_members(overrides):
    plans = [plan_of("model=mini", f"seed={seed}", *overrides.split()) for seed in (0, 1)]
    members = [new_member(plan).network.eval() for plan in plans]
    chains = plans[0].task.sample(np.random.default_rng(0), 6)
    tokens = torch.tensor(chains[:, :-1]).float().unflatten(0, (2, 3))
    state = stack_module_state(members)

    def stacked(state, tokens, bf16=False):
        with sdpa_kernel(SDPBackend.MATH):
            return vmap(lambda s, x: functional_call(members[0], s, (x, bf16))[0])(state, tokens)

    alone = torch.stack([member(x)[0] for member, x in zip(members, tokens, strict=True)])
    torch.testing.assert_close(stacked(state, tokens), alone, atol=1e-5, rtol=1e-4)
    rounded = stacked(state, tokens, bf16=True)
    assert 0 < (rounded - alone).abs().max() < 0.1 * alone.abs().max()
    rounded.sum().backward()
    assert all(w.grad.isfinite().all() for w in state[0].values() if w.requires_grad)
    graph = make_fx(lambda s, x: stacked(s, x))(state, tokens).graph  # it refuses to read a tensor
    assert not [node for node in graph.nodes if node.op == "get_attr"]  # none is made from a list


def test_the_gru_is_that_of_torch():
    ours, theirs, x = GRU(8), torch.nn.GRU(8, 8, batch_first=True), torch.randn(3, 5, 8)
    assert list(ours.gru) == [name for name, _ in theirs.named_parameters()]
    theirs.load_state_dict(ours.gru.state_dict())
    torch.nn.init.eye_(ours.c_proj.weight)
    torch.testing.assert_close(ours(x), theirs(x)[0])


def test_a_hook_on_the_last_block_sees_every_token():
    model, chains, _ = untrained()
    seen = []
    mlp = model.model.backbone.h[-1].mlp
    mlp.register_forward_hook(lambda _, inputs, output: seen.append(output.shape[1]))
    model(chains[:, :13])
    assert seen == [13]


def test_each_value_of_a_switch_gives_another_function():
    each = "norm=rms norm=none last_norm=false mlp=gated mlp=bilinear positions=rotary conv=1"
    each += " positions=alibi positions=none mixer=gru mixer=linear_attention activation=relu"
    answers = []
    for switch in ["", *(f"model.{word}" for word in each.split())]:
        model, chains, _ = untrained(switch)
        answers.append(model(chains[:, :13]))
    assert all(abs(a - b).max() > 1e-4 for a, b in itertools.combinations(answers, 2))


def test_as_it_comes_it_is_the_gpt2_of_transformers():
    ours = untrained()[0].model.backbone
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 16, "vocab_size": 1}
    theirs = GPT2Model(GPT2Config(**sizes, activation_function="gelu")).eval()
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(4, 15, 32)
    torch.testing.assert_close(ours(x)[0], theirs(inputs_embeds=x).last_hidden_state)


def test_rotary_scores_depend_on_the_distance_alone_and_alibi_has_its_slopes():
    query, key = torch.randn(2, 1, 1, 1, 8, dtype=torch.float64).expand(-1, -1, -1, 5, -1)
    scores = (_rotated(query, 5) @ _rotated(key, 5).mT)[0, 0]
    torch.testing.assert_close(scores[1:, 1:], scores[:-1, :-1])
    assert abs(scores[1, 0] - scores[0, 0]) > 1e-3
    bias = _alibi(torch.zeros(1, 8, 1, 4), torch.zeros(1, 8, 3, 4))[0, :, 0]
    torch.testing.assert_close(
        bias, -(0.5 ** torch.arange(1, 9))[:, None] * torch.tensor([2, 1, 0])
    )


@pytest.mark.parametrize("heads", [1, 3, 6, 8, 12])
def test_alibi_has_the_slopes_that_bloom_was_trained_with(heads):
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    ours = _alibi(torch.zeros(1, heads, 1, 4), torch.zeros(1, heads, 2, 4))[0, :, 0, 0]
    theirs = build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[:, 0, 1]
    torch.testing.assert_close(-ours, theirs)


def test_a_model_stored_with_other_slopes_keeps_them_and_has_another_name(tmp_path, monkeypatch):
    model, chains, plan = untrained("model.positions=alibi model.heads=3 model.width=12")
    plan.model.save(model.model, tmp_path)
    config = json.loads((tmp_path / "backbone.json").read_text())
    del config["published_slopes"]
    (tmp_path / "backbone.json").write_text(json.dumps(config))
    stored = plan.model.load(tmp_path, plan.task.shape, "cpu")(chains[:, :13])
    assert abs(stored - model(chains[:, :13])).max() > 1e-4
    back = (torch.arange(13)[:, None] - torch.arange(13)).float()
    bias = -(2 ** (-8 * torch.arange(1, 4) / 3))[:, None, None] * back
    bias = bias.masked_fill(back < 0, -torch.inf)[None]
    monkeypatch.setattr("gevrey_ood.networks.mixers._alibi", lambda *_: bias)
    np.testing.assert_allclose(stored, model(chains[:, :13]), atol=1e-6)
    assert "published_slopes" in plan.model.identity()
    assert "published_slopes" not in plan_of("model=mini", "model.positions=alibi").model.identity()


def test_linear_attention_is_a_running_mean_of_outer_products():
    attention = untrained("model.mixer=linear_attention")[0].model.backbone.h[0].attn
    query, key, value = torch.randn(3, 1, 1, 5, 16, dtype=torch.float64)
    memory = (key[..., None] * value[..., None, :]).cumsum(2) / torch.arange(1, 6)[:, None, None]
    expected = (query[..., None] * memory).sum(-2) / 4
    torch.testing.assert_close(attention._linear(query, key, value), expected)


def test_a_switch_that_has_no_effect_is_not_in_the_hash():
    one = plan_of("model=normfree", "model.mlp=bilinear")
    other = plan_of("model=normfree", "model.mlp=bilinear", "model.activation=tanh")
    assert one.id == other.id
    assert other.ignored() == {"model.activation": "model.mlp=bilinear"}
    assert plan_of("model.backbone=mini").id == plan_of("model=mini").id != plan_of().id


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("model.norm=none", "model.norm=none: model.backbone=gpt2 has no such switch"),
        ("model=normfree model.norm=null", "model.norm=null: give a value"),
        ("model=llama model.conv=2", "model.conv=2: model.backbone=llama"),
        ("model=mini model.width=6 model.positions=rotary", "rotary needs an even head size"),
        ("model=mini model.mixer=gru model.positions=alibi", "model.positions=alibi needs"),
        ("model=mini model.mixer=lstm", "model.mixer=lstm: allowed"),
        ("model=mini +model.options.window=2", "model.options.window"),
        ("model=mini model.mixer=nowhere.Mixer", "model.mixer=nowhere.Mixer: cannot import"),
        ("model=mini model.mixer=examples.averaging.Decaying +model.options.a=1", "model.options"),
    ],
)
def test_a_bad_switch_is_named_before_training(cli, tmp_path, overrides, cause):
    assert cause in cli("train", *TINY, *overrides.split(), status=1).err
    assert not list(tmp_path.glob("runs/*"))


MIXER = """
    import random

    import torch

    class Mixer(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.gate = torch.nn.Parameter(torch.zeros(width))
            self.unstored, self.unseeded = float(torch.rand(())), random.random()
            self.gru, self.norm = torch.nn.GRU(width, width), torch.nn.BatchNorm1d(width)

        def forward(self, x):
            return {}
"""


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("x + self.gate * x.mean(1, keepdim=True)", "sees later tokens"),
        ("x.roll(-1, 1)", "sees later tokens"),
        ("self.norm(x.mT).mT", "sees later tokens"),
        ("x.cumsum(1) / x.shape[1]", "depends on how many tokens follow"),
        ("x.roll(-1, 1) if x.shape[1] == 6 else x", "differ between 6 tokens and 8"),
        ("self.gru(x)[0]", "batch_first=True"),
        ("self.gru(x)", "not a tuple"),
        ("x[:, -1]", "must return a tensor of the shape"),
        ("torch.nn.functional.dropout(x)", "other answers each time"),
        ("x.nothing", "mine.py, line"),
        ("x * self.unstored", "use register_buffer"),
        ("x * self.unseeded", "draw its random numbers with torch"),
        ("setattr(self, 'calls', getattr(self, 'calls', 0) + 1) or x", "changes `calls`"),
    ],
)
def test_a_mixer_that_could_cheat_is_refused(cli, tmp_path, body, cause):
    write("mine/mine.py", MIXER.format(body))
    given = ["--config-dir", "mine", *TINY, "model=mini", "model.mixer=mine.Mixer"]
    error = cli("train", *given, status=1).err
    assert "model.mixer=mine.Mixer" in error and cause in error
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.slow
def test_a_causal_fft_is_accepted_and_a_complex_parameter_is_named(cli):
    kernel = "torch.fft.rfft(self.gate + x.new_ones(x.shape[1], 1), 256, 0)"
    text = MIXER.format(
        f"torch.fft.irfft(torch.fft.rfft(x, 256, 1) * {kernel}, 256, 1)[:, :x.shape[1]]"
    )
    write("mine/fft.py", text)
    write("mine/turning.py", text.replace("zeros(width)", "zeros(width) * 1j"))
    given = ["--config-dir", "mine", *SMALL, "model=mini"]
    assert "complex parameter" in cli("train", *given, "model.mixer=turning.Mixer", status=1).err
    cli("train", *given, "model.mixer=fft.Mixer")
    assert np.isfinite(table(only_run())["mse"]).all()


WRAPPING = (
    "torch.fft.irfft(torch.fft.rfft(x, 32, 1) * torch.fft.rfft(x.new_ones(16, 1), 32, 0), 32, 1)"
)


def test_a_mixer_that_leaks_on_longer_chains_alone_is_not_scored_on_them(cli):
    """Its FFT wraps round after 17 tokens."""
    write("mine/wrapping.py", MIXER.format(f"{WRAPPING}[:, :x.shape[1]]"))
    given = [*SMALL, "task=recall", "task.n_demos=7", "model=mini", "model.positions=none"]
    given += ["model.mixer=wrapping.Mixer", "logger=none"]
    longer = ["shift=length", "shift.factor=2", "shift.grid=[]"]
    error = cli("train", "--config-dir", "mine", *given, *longer, status=1).err
    assert "sees later tokens when it reads 29" in error and not Path("runs").exists()
    model = go.train(*given, "shift=none", config_dir="mine")
    with pytest.raises(UserError, match="sees later tokens when it reads 29"):
        go.evaluate(model, model.task, go.make_shift("length", factor=2), n=8)
    assert model.at_length(1.1).shape == (17, 1)


def test_a_users_mixer_gets_the_whole_pipeline_and_its_code_is_tracked(cli):
    write("mine/averaging.py", (ROOT / "examples/averaging.py").read_text())
    cli("train", "--config-dir", "mine", *TINY, "task=linear", "model=mini", "shift.grid=[]",
        "model.mixer=averaging.Decaying", "objective=curvature", "trainer.snapshots=2")  # fmt: skip
    run = only_run()
    assert list(meta(run)["files"]) == ["averaging.py"]
    assert table(run)["code_id"].notna().all()
    assert table(run, "smoothness")["predicted_verdict"].isna().all()
    assert len(table(run, "by_demo")) and len(table(run, "trajectory"))
    assert json.loads((run / "backbone.json").read_text())["mixer"] == "averaging.Decaying"
    assert go.load_run(run, step=12).task.name == "linear" and weights(run)


@pytest.mark.slow
def test_an_overflow_is_an_infinite_loss_that_no_mean_or_claim_passes_over(cli):
    far = ["model=normfree", "model.mlp=bilinear", "model.layers=3", "beta=1e6", "shift.grid=[2]"]
    said = cli("train", *TINY, *far, "eval.figures=true").out
    assert "overflows on 100% of the prompts under scale(beta=1000000.0)" in " ".join(said.split())
    rows = table(only_run(), predictor="model", mode="autoregressive", step=2, shift_type="scale")
    assert list(np.isinf(rows["mse"])) == [True, False]
    seeds = pd.concat([rows.assign(seed=1, mse=1.0, mse_se=0.1), rows]).assign(series="")
    assert list(np.isinf(over_seeds(seeds)["y"])) == [True, False]
    claim = ClaimSpec.parse({"claim": "low", "rule": "below", "right": {"value": 1e30}})
    assert judge([claim], {"results": seeds})["verdict"][0] == "fails"
    model = go.load_run(only_run())
    assert np.isposinf(go.forecast(model, model.task, np.full((2, 7), 1e30)).mse).all()
