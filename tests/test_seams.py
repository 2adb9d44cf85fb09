"""The places where a feature plugs in: predictors, columns, settings, shifts, and `go.train`."""

import logging
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import yaml

import gevrey_ood as go
from tests.helpers import ROOT, SMALL, TINY, all_runs, meta, only_run, table, weights, write

QUICK = [*TINY, "eval.smoothness=false", "shift.grid=[]"]


def process_state():
    root, ours = logging.getLogger(), logging.getLogger("gevrey_ood")
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    logs = [(log.level, list(log.handlers), log.propagate) for log in (root, ours)]
    return handlers, logs, torch.get_num_threads(), torch.get_rng_state().tolist()


@pytest.mark.slow
def test_train_from_python_trains_then_reuses_and_leaves_the_process_as_it_was(run):
    before = process_state()
    first = go.train(*TINY, "out=python")
    written = (first.path / "model.safetensors").stat().st_ino
    again = go.train(*TINY, "out=python", "beta=1.3")
    assert process_state() == before
    assert (again.path / "model.safetensors").stat().st_ino == written
    assert weights(first.path) == weights(run)
    prompts = first.task.sample(np.random.default_rng(0), 3)[:, :7]
    np.testing.assert_array_equal(again(prompts), go.load_run(run)(prompts))


def test_train_from_a_thread_and_with_bad_input():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(go.train, "task=mean_square", "seed=1", *SMALL).result().seed == 1
    with pytest.raises(ValueError, match="did you mean beta"):
        go.train("betta=1")


@pytest.mark.slow
def test_train_inside_someone_elses_hydra_app():
    write("theirs/config.yaml", "mine: 5\n")
    write(
        "app.py",
        f"""
        import logging
        import hydra
        from hydra.core.hydra_config import HydraConfig
        import gevrey_ood as go

        @hydra.main("theirs", "config", "1.3")
        def main(config):
            handlers = list(logging.getLogger().handlers)
            model = go.train(*{QUICK})
            assert logging.getLogger().handlers == handlers
            print(HydraConfig.get().job.name, hydra.compose("config").mine, model.task.name)

        main()
        """,
    )
    shown = subprocess.check_output([sys.executable, "app.py", "-m", "mine=1,2"], text=True)
    assert shown.count("app 5 cot") == 2
    assert meta(only_run())["status"] == "finished"


OWN = """
    import numpy as np
    from gevrey_ood.models import Model
    from gevrey_ood.tasks import AdaptiveShift

    class Answer(Model):
        value: float

        def load(self, folder, shape, device):
            return lambda seen: np.full(len(seen), self.value)

    class Away(AdaptiveShift):
        '''Moves every number by `amount` times the predictor's own first answer.'''
        name = "away"
        key = "amount"
        amount: float

        def search(self, task, predictor, rng):
            with open("searches.txt", "a") as file:
                file.write("x")
            return {"answer": predictor(task.sample(rng, 1)[:, : task.shape[0]])}

        def sample(self, task, rng, n):
            return task.sample(rng, n) + self.amount * self.found["answer"]
"""
ANSWER = ["--config-dir", "mine", "task=mean_square", "model=answer", "logger=none", "eval.n=64"]
ANSWER += ["eval.figures=false", "eval.distance_pairs=64"]


@pytest.fixture
def own():
    write("mine/seams.py", OWN)
    write("mine/model/answer.yaml", "{_target_: seams.Answer, name: answer, value: 2}")
    write("mine/shift/away.yaml", "{_target_: seams.Away, amount: 1, grid: [2]}")


@pytest.mark.slow
def test_a_model_may_need_no_training(cli, own):
    assert "optim.lr has no effect" in cli("train", *ANSWER, "optim.lr=1").err
    run = only_run()
    assert not (run / "last.ckpt").exists()
    assert "Reusing" in cli("train", *ANSWER).out
    cli("evaluate", f"run={run}", "k=1.5")
    cli("export", "task=mean_square", "k=1.5", "n=64", "path=chains.npy")
    expected = ((np.load("chains.npy")[:, -2:] - 2) ** 2).mean(axis=0)
    found = table(run, shift_value=1.5, predictor="model", mode="autoregressive")
    assert list(found["mse"]) == pytest.approx(list(expected))


@pytest.mark.slow
def test_a_shift_bound_to_a_predictor_is_searched_once_and_stays_with_its_run(cli, own, tmp_path):
    for value in (2, 3, 2):
        cli("train", *ANSWER, "shift=away", f"model.value={value}")
    assert (tmp_path / "searches.txt").read_text() == "xx"
    for run in all_runs():
        rows, value = table(run, shift_type="away"), meta(run)["identity"]["model"]["value"]
        assert list(rows["w1_upper"]) == pytest.approx(list(2 * value * rows["shift_value"]))
        assert len(list(run.glob("shifts/**/*.npz"))) == 1


def test_a_column_that_a_file_lacks_comes_back_and_one_that_it_adds_is_kept(cli, run):
    rows = table(run).drop(columns="w1_paper").assign(note="mine", code="007", change=-0.5)
    rows.to_csv(run / "results.csv", index=False)
    cli("evaluate", f"run={run}", "beta=1.3", "shift.grid=[]")
    assert table(run, shift_type="scale")["w1_paper"].notna().all()
    assert table(run, shift_value=1.3)["note"].isna().all()
    assert set(table(run, shift_value=1.5)["note"]) == {"mine"}
    assert (run / "results.csv").read_text().count(",mine,007,-0.5\n") == len(rows)


def test_a_setting_that_is_newer_than_a_run_takes_its_default(cli, run):
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["eval"]["references"], config["trainer"]["compile"], config["callbacks"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    cli("evaluate", f"run={run}", "beta=1.3")
    assert table(run, shift_value=1.3)["predictor"].nunique() == 5
    cli("evaluate", f"run={run}", "beta=1.4", "eval.references=false")
    assert set(table(run, shift_value=1.4)["predictor"]) == {"model"}


GRU = [o for o in QUICK if not o.startswith("model.")] + ["--config-dir", "mine", "model=gru"]


@pytest.mark.slow
def test_the_example_network_trains_and_is_scored_as_it_validated(cli):
    shutil.copytree(ROOT / "examples", "mine")
    cli("train", *GRU, "optim=adamw", "trainer.max_steps=60", "eval.n=2000")
    scored = table(only_run(), shift_type="none", mode="teacher_forced", step=2)
    scored = scored.set_index("predictor")["mse"]
    assert scored["model"] < scored["constant"]
    assert scored["model"] == pytest.approx(table(only_run(), "train").iloc[-1, -1], rel=0.2)


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("        count =", "        tokens = tokens.flip(1)\n        count =", "sees later"),
        ("[..., 0], 0", "[..., 0]", "must return a pair"),
        ("network.load_state_dict(", "(", "does not answer as the trained"),
        ("return lambda seen:", "return None  #", "must return a function"),
        ('return [folder / "gru.pt"]', "return None", "must return a list"),
    ],
)
def test_slips_in_a_users_network_give_no_number(cli, right, wrong, named):
    name = f"slip_{abs(hash(wrong))}"  # Python imports a name once
    source = (ROOT / "examples/recurrent.py").read_text().replace(right, wrong)
    write(f"mine/{name}.py", source)
    write("mine/model/gru.yaml", f"{{_target_: {name}.Recurrent, name: gru, width: 8}}")
    assert named in cli("train", *GRU, status=1).err
    assert not any((run / "results.csv").exists() for run in all_runs())


def test_load_may_return_the_network_itself(cli):
    source = (ROOT / "examples/recurrent.py").read_text()
    write("mine/whole.py", source.replace("return lambda seen:", "return network  #"))
    write("mine/model/gru.yaml", "{_target_: whole.Recurrent, name: gru, width: 8}")
    cli("train", *GRU)
    scored = table(only_run(), shift_type="none", mode="teacher_forced", step=2, predictor="model")
    assert scored["mse"].item() == pytest.approx(table(only_run(), "train").iloc[-1, -1], rel=0.2)


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_field_that_hides_a_method_is_refused():
    class Sized(go.Shift):
        name = "sized"
        size: float

        def sample(self, task, rng, n):
            return task.sample(rng, n)

    with pytest.raises(ValueError, match="hides Shift's own `size`"):
        go.check_task(go.make_task("cot"), [Sized(size=1)])
