import math
import subprocess
import sys

import numpy as np
import pytest

from gevrey_ood import theory
from gevrey_ood.theory.transport import couple, distances, solve
from tests.helpers import ROOT


def normal(seed, n=2000, d=5):
    return np.random.default_rng(seed).normal(size=(n, d))


def bump(p):
    def f(t):
        inside = np.maximum(1 - (t / 0.8) ** 2, 1e-100)
        return np.exp(-1 / inside**p)

    return f


@pytest.mark.parametrize(
    ("f", "order", "tolerance"),
    [
        (lambda t: 1 / (1 + 25 * t**2), 1, 0.1),
        (lambda t: np.tanh(5 * t), 1, 0.1),
        (bump(2), 1.5, 0.2),
        (bump(1), 2, 0.2),
        (bump(0.5), 3, 0.2),
    ],
)
def test_orders_of_the_test_functions(f, order, tolerance):
    fit = theory.gevrey_order(f)
    assert fit.verdict == "gevrey"
    assert fit.raw_order == pytest.approx(order, rel=tolerance)


def test_the_rate_of_runges_function():
    fit = theory.gevrey_order(lambda t: 1 / (1 + 25 * t**2))
    assert fit.c == pytest.approx(math.log((1 + math.sqrt(26)) / 5), rel=0.1)


def test_an_entire_function_has_order_one():
    fit = theory.gevrey_order(lambda t: np.sin(30 * t))
    assert (fit.verdict, fit.order) == ("gevrey", 1)
    assert fit.raw_order < 1


@pytest.mark.parametrize(("f", "exponent"), [(lambda t: abs(t - 0.1), 2), (lambda t: t > 0.1, 1)])
def test_kinks_and_jumps_are_not_gevrey(f, exponent):
    fit = theory.gevrey_order(f)
    assert fit.verdict == "not_gevrey"
    assert fit.exponent == pytest.approx(exponent, rel=0.1)


def test_too_few_coefficients_are_unresolved():
    assert theory.gevrey_order(lambda t: t**3).verdict == "unresolved"


def test_float32_round_off_is_not_taken_for_roughness():
    fit = theory.gevrey_order(lambda t: (1 / (1 + 25 * t**2)).astype(np.float32))
    assert fit.verdict == "gevrey"
    assert fit.order == pytest.approx(1, abs=0.1)


def test_each_output_gets_its_own_verdict_along_segments():
    def f(x):
        return np.column_stack([np.tanh(x.sum(axis=1)), abs(x.sum(axis=1))])

    x = abs(normal(0, 5, 3))
    smooth, kinked = theory.gevrey_order_along(f, x, -0.7 * x)
    assert (smooth.verdict, kinked.verdict) == ("gevrey", "not_gevrey")


def test_a_jump_on_a_few_segments_is_not_outvoted():
    start = np.linspace(-3, 0, 16)[:, None]  # the last three segments cross 0.5

    def verdict(jump):
        def f(z):
            return 1 / (4 + z[:, 0] ** 2) + np.sin(9 * z[:, 0]) + jump * (z[:, 0] > 0.5)

        return theory.gevrey_order_along(f, start, start + 1)[0]

    assert (verdict(0).verdict, verdict(0.01).verdict) == ("gevrey", "not_gevrey")
    assert sum(fit.rough for fit in verdict(0.01).fits) == 3


def test_a_translation_is_bracketed_exactly():
    x = normal(0)
    bracket = theory.bracket_distance(x, x + np.array([3, 4, 0, 0, 0]), paired=True)
    assert [end.value for end in bracket[:3]] == pytest.approx([5, 5, 5])


def test_a_scaling_has_its_closed_form():
    x = normal(0, 20_000, 3)
    lower, upper, w2, _ = theory.bracket_distance(x, 2 * x, paired=True)
    truth = 2 * math.sqrt(2 / math.pi)  # E‖x‖ in three dimensions
    assert abs(upper.value - truth) < 4 * upper.se
    assert 0.98 * upper.value < lower.value <= upper.value + 1e-12
    assert abs(w2.value - math.sqrt(3)) < 4 * w2.se


def test_samples_alone_bracket_the_truth_and_show_their_floor():
    moved = theory.bracket_distance(normal(0), normal(1, 1500) + np.array([2, 0, 0, 0, 0]))
    assert moved.lower.value == pytest.approx(2, abs=4 * moved.lower.se)
    assert moved.upper.value > 2 - 3 * moved.upper.se
    same = theory.bracket_distance(normal(0), normal(1))
    assert same.lower.value < 4 * same.lower.se
    assert same.upper.value == pytest.approx(same.floor.value, rel=0.1)


def test_a_solve_that_stops_early_is_an_error():
    with pytest.raises(RuntimeError, match="did not converge"):
        solve(distances(normal(0, 100), normal(1, 100)), max_iterations=5)


def test_a_coupling_in_blocks_keeps_its_marginals():
    x, y = normal(0, 103), normal(1, 37)
    coupling = couple(103, 37, lambda i, j: distances(x[i], y[j]), block=16)
    np.testing.assert_allclose(np.bincount(coupling.source, coupling.mass), 1 / 103)
    np.testing.assert_allclose(np.bincount(coupling.target, coupling.mass), 1 / 37)


def test_theorem_4_4_as_written():
    first = 6 * 4 * math.exp(-3 * 0.25**-0.5 * math.log(4))
    assert theory.theorem_bound(0.25, 2, 3, 1, 0.1, 2) == pytest.approx(first + 0.3 + 0.75)
    assert theory.theorem_bound(0, 2, 3, 1, 0.1, 2) == pytest.approx(0.3)


@pytest.mark.parametrize(("A", "C", "s"), [(1, 1, 1), (100, 0.5, 2), (10, 2, 24)])
def test_the_counterexample_beats_the_theorem_and_not_our_bounds(A, C, s):
    """f = 0, g(x) = x, training at 0, and a mass d moved to 1: the loss is d."""
    d, n = 1e-5, 100_000
    assert theory.theorem_bound(d, A, C, s, eps=0, L=1) < d
    x, y = np.zeros(n), (np.arange(n) == 0).astype(float)
    w2 = math.sqrt(np.mean(y**2))
    assert theory.repaired_bound(0, x, x, 1, w2) == pytest.approx(d)
    assert theory.residual_bound(0, x, y, x, -y, w2) == pytest.approx(d)


def test_identical_pairs_leave_the_in_distribution_loss():
    x = normal(0, 10)
    assert theory.residual_bound(0.3, x, x, x[:, 0], x[:, 0], 0) == 0.3


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: theory.bracket_distance(np.empty((0, 5)), normal(0)), "x"),
        (lambda: theory.bracket_distance(normal(0), normal(0, d=4)), "y"),
        (lambda: theory.bracket_distance(normal(0), normal(0) * np.nan), "y"),
        (lambda: theory.bracket_distance(normal(0), normal(0, 50), paired=True), "y"),
        (lambda: theory.gevrey_order(lambda t: t * np.nan), "f"),
        (lambda: theory.gevrey_order(lambda t: t[1:]), "f"),
        (lambda: theory.theorem_bound(-1, 1, 1, 1, 0, 1), "d"),
        (lambda: theory.theorem_bound(1, 1, 1, 0.5, 0, 1), "s"),
        (lambda: theory.repaired_bound(math.nan, [1], [1], 1, 1), "eps"),
        (lambda: theory.repaired_bound(0, [1, 2], [1], 1, 1), "f_y"),
    ],
)
def test_bad_arguments_are_named(call, name):
    with pytest.raises(ValueError, match=rf"\b{name}\b"):
        call()


def test_theory_imports_neither_hydra_nor_lightning():
    code = "import sys, gevrey_ood.theory; print(*{m.split('.')[0] for m in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "numpy" in loaded
    assert not {"hydra", "omegaconf", "pytorch_lightning", "torch"} & set(loaded)
