import json
import math
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

import gevrey_ood as go
from gevrey_ood.config.stored import escaped, read_config
from gevrey_ood.networks import hub
from gevrey_ood.runs.run import Run
from gevrey_ood.text import numbers
from gevrey_ood.text.language_model import LanguageModel
from gevrey_ood.text.replies import Reader
from tests import tiny_language_model as tiny
from tests.helpers import SMALL, all_runs, meta, only_run, plan_of, table, write

TEXT = [
    "model=text",
    "model.pretrained=lm",
    "task.n_demos=2",
    "eval.n=16",
    "eval.distance_pairs=64",
]
TEXT += ["logger=none", "eval.figures=false"]
QUICK = {"distance_pairs": 64, "hull_prompts": 8}


@pytest.fixture
def lm():
    return tiny.save("lm")


@pytest.fixture
def cot():
    return go.make_task("cot", n_demos=3)


def copy_nearest(prompts):
    """`nearest_demo`, done in text."""
    answers = []
    for prompt in prompts:
        *demos, query = (line.split() for line in prompt.split("\n"))
        nearest = min(demos, key=lambda demo: abs(float(demo[0]) - float(query[0])))
        answers.append(f" {nearest[len(query)]}\n")
    return answers


def model_rows(rows, **where):
    for column, value in ({"predictor": "model"} | where).items():
        rows = rows[rows[column] == value]
    return rows


def asked(run):
    return [json.loads(line)["prompt"] for line in (run / "answers.jsonl").read_text().splitlines()]


def test_a_prompt_is_one_example_a_line():
    task, seen = go.make_task("cot", n_demos=1), []
    words = {"decimals": 1, "template": "x={input} y={output};", "instruction": "Go on."}
    predictor = go.text_predictor(lambda p: seen.extend(p) or ["9"] * len(p), task, **words)
    predictor.both_modes(np.array([[-0.9, -0.01, 2.14, 1, 2, 3]]))
    start = "Go on.\nx=-0.9 y=0.0 2.1;\nx=1.0 y="
    assert seen == [
        start,
        f"{start}9.0",
        f"{start}2.0",
    ]  # then its own first step, and the true one


@pytest.mark.parametrize(
    ("template", "answer", "number"),
    [
        ("{input} {output}", "\n-1.12 -0.06 1.94", math.nan),
        ("x = {input}\ny = {output}", " \r\nx = -1.8\n", math.nan),
        ("x={input} y={output};", ";\nx=-1.8", math.nan),
        ("{input} {output}", "Let me see.\nThe answer is 4", 4),
        ("{input} {output}", "PROMPT 100\n-1.12", 100),
        ("{input} {output}", "PROMPT\n-1.12", math.nan),
    ],
)
def test_neither_the_next_example_nor_a_repeated_prompt_is_the_answer(
    cot, template, answer, number
):
    def complete(prompts):
        return np.array([answer.replace("PROMPT", prompt) for prompt in prompts])

    predictor = go.text_predictor(complete, cot, template=template)
    np.testing.assert_equal(predictor(np.ones((1, cot.shape[0]))), [number])
    np.testing.assert_equal(predictor.exchanges()[0].number, number)


def test_a_task_with_no_demonstrations_gets_solved_examples():
    seen = []
    task = go.make_task("mean_square")
    go.text_predictor(lambda p: seen.extend(p) or ["1"], task, shots=3, decimals=6)(np.ones((1, 4)))
    *shots, query = (list(map(float, line.split())) for line in seen[0].split("\n"))
    assert query == [1] * 4 and len(shots) == 3
    assert [shot[4] for shot in shots] == pytest.approx(
        [np.mean(shot[:4]) for shot in shots], abs=1e-5
    )


def test_text_gives_the_numbers_of_the_same_rule_on_arrays(cot):
    predictor = go.text_predictor(copy_nearest, cot, decimals=9)
    rows = go.evaluate(predictor, cot, go.make_shift("scale"), **QUICK)
    ours, rule = (model_rows(rows, predictor=name)["mse"] for name in ("model", "nearest_demo"))
    assert len(ours) == 8 and list(ours) == pytest.approx(list(rule), rel=1e-5)
    assert rows[["mse_forecast", "bound_residual", "bound_paper"]].isna().all(axis=None)


def test_the_floor_is_the_loss_of_a_rounded_right_answer():
    task = go.make_task("mean_square", n_inputs=1)
    predictor = go.text_predictor(lambda ps: [p.split()[-1] for p in ps], task, shots=0)
    row = model_rows(go.evaluate(predictor, task, n=8192), step=1).iloc[0]
    assert row["mse"] == pytest.approx(row["mse_floor"], rel=0.05)


def test_no_prompt_is_sent_twice_even_by_another_process(cot):
    sent = []

    def complete(prompts):
        sent.extend(prompts)
        return ["7"] * len(prompts)

    shifts = [go.make_shift("scale", beta=beta) for beta in (1.2, 1.5)]
    for _ in range(2):
        go.evaluate(go.text_predictor(complete, cot, cache="a/b.jsonl"), cot, shifts, **QUICK)
        assert len(sent) == len(set(sent)) == 3 * 64 * 3  # shifts, prompts, and 2H - 1
    predictor = go.text_predictor(complete, cot, cache="a/b.jsonl")
    rows = go.evaluate(predictor, cot, shifts, forecast=True, bounds=True, **QUICK)
    assert len(sent) == len(set(sent)) > 2 * 3 * 64 * 3
    last = model_rows(rows, shift_value=1.5, mode="autoregressive")
    assert last[["mse_forecast", "bound_repaired"]].notna().all(axis=None)


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (lambda p: 1 / 0, "raised ZeroDivisionError"),
        (lambda p: int("x"), "raised ValueError"),
        (lambda p: p[1:], "15 answers for 16 prompts"),
        (lambda p: "1" * len(p), "a str, and not a list"),
        (lambda p: [1.0] * len(p), "type float"),
    ],
)
@pytest.mark.parametrize("after", [2, 13])  # in the losses, and in the forecast
def test_a_failing_function_is_named_and_its_answers_are_kept(cot, fault, named, after):
    calls = []

    def complete(prompts):
        calls.append(prompts)
        return fault(prompts) if len(calls) == after + 1 else ["7"] * len(prompts)

    predictor = go.text_predictor(complete, cot)
    with pytest.raises(ValueError, match=f"{named}.*the {16 * after} answers so far are kept"):
        go.evaluate(predictor, cot, forecast=True)
    go.evaluate(predictor, cot, forecast=True)
    assert sum(map(len, calls)) == 2 * 64 * 3 + 16


def test_another_file_is_not_taken_for_a_cache(cot):
    write("data.csv", "1,2,3\n")
    with pytest.raises(ValueError, match="not a file of prompts and answers"):
        go.text_predictor(copy_nearest, cot, cache="data.csv")
    with pytest.raises(ValueError, match="is a folder"):
        go.text_predictor(copy_nearest, cot, cache=".")


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ("{input} ->", "lacks the field {output}"),
        ("{output} {input}", "and then"),
        ("{input}{output}", "run together"),
        ("{input}-{output}", "changes its number"),
        ("{input} {x} {output}", "no other field"),
    ],
)
def test_a_bad_template_is_named(cli, lm, template, named):
    assert named in cli("train", *TEXT, f"model.template={template}", status=1).err


def test_failed_answers_are_counted_for_any_predictor():
    def shy(seen):
        return np.where(seen[:, 0] < 3, np.nan, seen[:, :4].mean(axis=1) ** (seen.shape[1] - 3) + 2)

    task = go.make_task("mean_square")
    rows = go.evaluate(shy, task, go.make_shift("range", k=1), n=4096, **QUICK)
    found = model_rows(rows, shift_type="none")
    assert list(found["failed_share"]) == pytest.approx([0.3] * 4, abs=0.025)
    chains = task.sample(np.random.default_rng(0), 10**5)
    squares = np.where(chains[:, :1] < 3, (chains - chains.mean(axis=0))[:, 4:] ** 2, 4)
    assert list(found["mse"]) == pytest.approx(2 * list(squares.mean(axis=0)), rel=0.1)
    assert rows["bound_repaired"].isna().all()
    assert any("% failed)" in text.get_text() for text in go.plot(rows).legends[0].texts)


def test_a_predictor_that_never_answers_has_constants_loss_and_a_figure(cot):
    mute = go.text_predictor(lambda p: [None] * len(p), cot)
    rows = go.evaluate(mute, cot, go.make_shift("scale"), **QUICK | {"references": True})
    assert list(model_rows(rows)["mse"]) == list(rows.query("predictor == 'constant'")["mse"])
    assert (model_rows(rows)["failed_share"] == 1).all()
    assert any("100% failed" in text.get_text() for text in go.plot(rows, "a").legends[0].texts)


@pytest.mark.parametrize("kind", ["gpt2", "llama", "rwkv"])
def test_batched_answers_equal_single_ones_and_are_greedy(kind):
    network, rng = tiny.save("lm", kind), np.random.default_rng(0)
    model = LanguageModel("lm", Path("lm"), False, 6, "float32", "cpu")
    prompts = [numbers.write(rng.normal(size=size), 2) for size in rng.integers(1, 12, 24)]
    answers = model.complete(prompts, 10**6)
    assert model.takes_batches == (kind != "rwkv")
    assert answers == [model.complete([prompt])[0] for prompt in prompts] and len(set(answers)) > 5
    for prompt, answer in zip(prompts, answers, strict=True):
        start, tokens = len(prompt), model.tokenizer(prompt + answer.removesuffix("…"))["input_ids"]
        best = network(torch.tensor([tokens])).logits[0].argmax(dim=1).tolist()
        assert best[start - 1 : -1] == tokens[start:]


@pytest.mark.slow
def test_a_text_model_is_a_run_like_any_other(cli):
    tiny.save_scripted("lm", " 7")  # whether that is read depends on the prompt's length
    result = cli("train", *TEXT, "eval.figures=true")
    run = only_run()
    assert "unshifted" in result.out and "failed" in result.out and "floor of 8.3e-06" in result.out
    assert "in distribution" not in result.out and "Gevrey" not in result.out
    assert "prompt/s" in result.err and not list(run.glob("*.safetensors"))
    assert set(table(run)["shift_id"]) == {"none", "scale(beta=1.5)"}
    assert 0 < table(run, predictor="model")["failed_share"].mean() < 1
    assert meta(run)["identity"]["model"]["revision"].startswith("files-")
    assert table(run, "raw_answers")["number"].isna().iloc[0]
    before = asked(run)
    assert "Reusing" in cli("train", *TEXT, "eval.again=true").out and asked(run) == before
    assert run.name in cli("list").out
    more = ["eval.smoothness=true", "eval.by_demo=true", "eval.forecast=true", "eval.samples=2"]
    assert "no Gevrey order" in cli("evaluate", f"run={run}", "beta=1.2", *more).out
    assert len(asked(run)) == len(set(asked(run))) > len(before)
    assert table(run, "smoothness")["order"].isna().all()
    assert set(table(run, "by_demo")["demos"]) == {0, 1, 2}
    loaded, before = go.load_run(run), asked(run)
    go.evaluate(loaded, loaded.task, seed=5, n=4)
    assert asked(run) == before


def test_its_defaults_beat_those_of_the_task(cli, lm):
    assert "'n': 64\n" in cli("train", "task=mean_square", *TEXT[:2], "--cfg", "job").out


@pytest.mark.slow
def test_an_interrupted_run_goes_on_where_it_stopped(cli):
    tiny.save_scripted("lm", " 7")
    cli("train", *TEXT)
    run = only_run()
    whole, answers = table(run), (run / "answers.jsonl").read_text()
    lines = answers.splitlines(keepends=True)
    marked = json.dumps(json.loads(lines[0]) | {"answer": "kept"}) + "\n"
    (run / "answers.jsonl").write_text("".join([marked, *lines[1:20], lines[20][:30]]))
    (run / "results.csv").unlink()
    shutil.rmtree(run / "measurements")
    cli("train", *TEXT)
    assert "kept" in set(table(run, "raw_answers")["answer"])
    shifted = [t[t["shift_type"] == "scale"]["mse"].fillna(-1) for t in (whole, table(run))]
    assert list(shifted[0]) == list(shifted[1])


@pytest.mark.slow
def test_the_weights_name_the_run_and_their_place_does_not(cli, lm):
    cli("train", *TEXT)
    run = only_run()
    shutil.move("lm", "moved")
    assert "changed or moved" in cli("evaluate", f"run={run}", "beta=1.2", status=1).err
    cli("train", *TEXT, "model.pretrained=moved")
    cli("evaluate", f"run={run}", "beta=1.2")
    tiny.save("moved", seed=1)
    assert "changed or moved" in cli("evaluate", f"run={run}", "beta=1.3", status=1).err
    cli("train", *TEXT, "model.pretrained=moved")
    assert len(all_runs()) == 2


def test_a_prompt_past_the_context_is_refused_and_the_answers_stay(cli):
    tiny.save("lm", context=70)
    error = cli("train", *TEXT, "beta=1000", status=1).err
    assert "the context of" in error and "is 70" in error and "answers so far are kept" in error
    assert len(asked(only_run())) >= 16
    assert "finished, no results" in cli("list").out


def test_the_chat_template_is_used_only_if_asked_for(cli):
    tiny.save("lm", chat="{{ messages[0].content }}>")
    models = [LanguageModel("lm", Path("lm"), chat, 4, "float32", "cpu") for chat in (False, True)]
    assert models[1].complete(["1 2"])[0][0] == models[0].complete(["1 2>"])[0][0]
    tiny.save("plain")
    error = cli("train", *TEXT, "model.pretrained=plain", "model.chat=true", status=1).err
    assert "has no chat template" in error


def test_the_chat_template_takes_its_options():
    tiny.save("lm", chat="{{ messages[0].content }}{% if think is false %}>{% endif %}")

    def chat(**options):
        return LanguageModel("lm", Path("lm"), True, 4, "float32", "cpu", options)

    assert chat(think=False).complete(["1 2"]) == chat().complete(["1 2>"])
    assert chat(think=False).complete(["1 2"]) != chat().complete(["1 2"])
    with pytest.raises(ValueError, match="has no thinks"):
        chat(thinks=False)
    with pytest.raises(ValueError, match=r"needs model\.chat=true"):
        plan_of(*TEXT, "+model.chat_options.think=false")
    options = ("{}", "null", "{think:false}", "{think:null}")
    names = [plan_of(*TEXT, "model.chat=true", f"model.chat_options={o}").id for o in options]
    assert names[0] == names[1] and len(set(names)) == 3


@pytest.mark.parametrize(
    ("script", "answer"),
    [(" 7 -> 8", " 7 -> 8"), ("\n>\n7", "\n>\n7"), (" 7\n3 456", " 7\n3 4")],
)
def test_generation_stops_at_the_next_example_and_no_sooner(script, answer):
    tiny.save_scripted("lm", script, after=len("1 2\n9"))
    model = LanguageModel("lm", Path("lm"), False, 12, "float32", "cpu")
    reader = Reader("{input} {output}", None, 1, 1, True)
    assert model.complete(["1 2\n9"], reader=reader) == [answer]


def test_a_new_pattern_reads_the_answers_of_the_run_beside_it(cli, lm):
    once = [*TEXT, "task=linear", "task.dim=1", "shift=none"]
    cli("train", *once)
    first = only_run()
    lines = [json.dumps({"prompt": prompt, "answer": " 1>8, 9"}) + "\n" for prompt in asked(first)]
    (first / "answers.jsonl").write_text("".join(lines))
    cli("train", *once, r"model.pattern=>(\d{1,2}),")
    (second,) = set(all_runs()) - {first}
    assert set(table(second, "raw_answers")["number"]) == {8} and asked(second) == asked(first)


@pytest.mark.slow
def test_text_that_looks_like_an_interpolation_is_stored_and_evaluated(cli, lm):
    words = [r"model.template=\${input} \${output}", r"model.instruction=\${"]
    cli("train", *TEXT, *words)
    run = only_run()
    cli("evaluate", f"run={run}", "beta=1.2")
    assert all(prompt.startswith("${\n$") for prompt in asked(run))
    cli("train", *TEXT, *words, "model.name=other")
    assert read_config(Run(run))["model"]["template"] == "${input} ${output}"


def test_any_text_comes_back_from_a_config_and_so_does_an_older_runs():
    run, values = Run(Path()), {"a": ["${x}", r"\${x}", r"\\${", r"a\b $ {", "$${a}${b}\\"]}
    OmegaConf.save(escaped(values), run.config)
    resolved = OmegaConf.to_container(OmegaConf.load(run.config), resolve=True)
    assert read_config(run) == values == resolved
    run.config.write_text("template: ${input} {output}")
    assert read_config(run) == {"template": "${input} {output}"}


def test_one_shard_of_two_is_not_a_model(lm, monkeypatch):
    folder = Path("cache/models--a--b/snapshots", commit := "0" * 40)
    write("cache/models--a--b/refs/main", commit)
    lm.save_pretrained(folder, max_shard_size="20KB")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("cache").absolute()))
    assert hub.fetch("a/b").samefile(folder)
    for lost in (max(folder.glob("model-*")), folder / hub.SHARDS):
        lost.unlink()
        with pytest.raises(ValueError, match=f"lacks {lost.name}"):
            hub.fetch("a/b")
        with pytest.raises(ValueError, match=f"lacks {lost.name}"):
            hub.fetch_for_text("a/b", commit)


class Gate(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.end_headers()

    do_HEAD = do_GET


def test_a_gated_model_is_called_so():
    """In a process of its own, since the hub's client reads its address once."""
    script = """
from gevrey_ood.networks.hub import fetch, fetch_for_text, pin
for function, *revision in [(fetch,), (pin, None), (fetch_for_text, "0" * 40)]:
    try:
        function("a/b", *revision)
    except ValueError as error:
        print(error)
"""
    with HTTPServer(("127.0.0.1", 0), Gate) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": "hub"}
        others = {k: v for k, v in os.environ.items() if not re.search("^HF_|(?i:proxy)", k)}
        printed = subprocess.check_output([sys.executable, "-c", script], env=others | own)
        server.shutdown()
    assert printed.count(b"a/b is gated") == 3


def test_a_model_that_cannot_be_used_is_named(cli, lm):
    assert "not on the hub" in cli("train", *TEXT, "model.pretrained=no/such", status=1).err
    assert "model.pretrained is required" in cli("train", "model=text", status=1).err
    config = json.loads(Path("lm/config.json").read_text())
    write("lm/own.py", "open('ran', 'w')")
    own = {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"},
    }
    for change, named in (({"model_type": "t5"}, "not a causal"), (own, "code of its own")):
        write("lm/config.json", json.dumps(config | change))
        assert named in cli("train", *TEXT, status=1).err
    assert not all_runs() and not Path("ran").exists()
    tiny.save("bert", "bert")
    assert "not a causal" in cli("train", *TEXT, "model.pretrained=bert", status=1).err


@pytest.mark.slow
def test_a_sweep_sets_text_models_beside_a_trained_one_and_their_text_stays_text(cli, lm):
    experiment = json.dumps({"defaults": ["language_models", "_self_"], "parts": {
        "text": ["model=text", "model.pretrained=lm", "model.instruction='=<b>'"],
        "trained": ["model=gpt2", "model.name=trained", *SMALL[:3], "eval.smoothness=false"],
    }})  # fmt: skip
    write("mine/experiment/mine.yaml", experiment)
    cli(
        "sweep",
        "--config-dir",
        "mine",
        "experiment=mine",
        "seed=0",
        "task.n_demos=2",
        "eval.n=8",
        "logger=none",
        "name=x",
        "hydra/launcher=basic",
    )
    page = Path("runs/x/report.html").read_text()
    assert "=&lt;b&gt;" in page and "<b>" not in page and "% failed)" in page
    lines = set(table(Path("runs/x"), "language_models")["line"])
    assert {"lm", "trained", "paper's bound, for trained"} <= lines
    assert any(line.startswith("best baseline") for line in lines)
    assert "\"'=<b>" in next(Path("runs").glob("*/raw_answers.csv")).read_text()
