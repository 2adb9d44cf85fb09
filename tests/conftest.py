import gc
import os
import shutil
import sys

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.helpers import TINY, Result, only_run

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Nothing here may reach a network, or take a surrounding job for its own.
for name in [name for name in os.environ if name.startswith(("SLURM_", "WANDB_"))]:
    del os.environ[name]
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HF_HUB_OFFLINE="1")


def pytest_configure(config):
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def as_in_a_sweeps_worker():
    """Each of the two workers has one core."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(autouse=True, scope="module")
def with_quick_garbage_collection():
    """Searching the objects of torch and the other imports took a sixth of the tests' time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    """The modules that a test writes there end with it, since others use the same names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        origin = getattr(getattr(sys.modules[name], "__spec__", None), "origin", None)
        if str(origin).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def cli(capfd):
    """The real entry point, in this process."""
    from gevrey_ood.cli import main

    def run(*arguments, status=0):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        result = Result(*capfd.readouterr())
        assert code == status, result.err
        return result

    return run


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    from gevrey_ood.cli import main

    out = tmp_path_factory.mktemp("trained")
    assert main(["train", *TINY, f"out={out}"]) == 0
    return out


@pytest.fixture
def run(_trained, tmp_path):
    """This test's own copy of the run that `train *TINY` makes, in ./runs."""
    shutil.copytree(_trained, tmp_path / "runs")
    return only_run()
