"""Find the latents on which a predictor does worst, and what it costs to move to each."""

import itertools

import numpy as np
from numpy.random import Generator

from gevrey_ood.errors import UserError
from gevrey_ood.models import Predictor
from gevrey_ood.tasks.latents import LatentSpace
from gevrey_ood.theory.arrays import Array
from gevrey_ood.theory.transport import distances

SOURCES = 8192
"""Where there are more training latents than this, so many draws stand for them."""
SCOUTS = 256
"""The most training latents that are scored, and that decide which candidates are worth keeping."""
SOBOL, NUDGES, CORNERS = 1024, 1024, 256
NOISE_DRAWS = 4


def search(
    space: LatentSpace, predictor: Predictor, reach: float, p: int, rng: Generator
) -> dict[str, Array]:
    """`sources` (N, p), `targets` (K, p) with their `losses`, the `usual` loss, and the `noise`."""
    few = space.every is not None and len(space.every) <= SOURCES
    sources = np.asarray(space.every if few else space.draw(rng, SOURCES), float)
    scouts = rng.permutation(sources)[:SCOUTS]
    noise = space.noise(rng, NOISE_DRAWS)
    noise = noise if noise.size else noise[:1]
    targets = np.concatenate([scouts, _in_the_box(sources, scouts, reach, rng)])
    losses = np.mean([_losses(space, predictor, targets, draw) for draw in noise], axis=0)
    usual, length = losses[: len(scouts)].mean(), predictor.shape[0]
    cost = costs(space, scouts, targets, noise, length, p)
    kept = _worth_keeping(losses, cost) & (losses >= min(usual, losses.max()))
    found = {"targets": targets[kept], "losses": losses[kept], "usual": np.array(usual)}
    return found | {"sources": sources, "noise": noise}


def _in_the_box(sources: Array, scouts: Array, reach: float, rng: Generator) -> Array:
    """Corners, Sobol points and small moves, within the sources' box stretched by `reach`."""
    from scipy.stats import qmc

    low, high, size = sources.min(axis=0), sources.max(axis=0), sources.shape[1]
    centre, half = (low + high) / 2, reach * (high - low) / 2
    if 2**size <= CORNERS:
        corners = np.array(list(itertools.product((-1, 1), repeat=size)))
    else:
        corners = rng.choice((-1, 1), (CORNERS, size))
    sobol = 2 * qmc.Sobol(size, seed=rng).random(SOBOL) - 1
    steps = half * 10 ** rng.uniform(-2, -0.5, (NUDGES, 1)) * rng.normal(size=(NUDGES, size))
    nudged = (rng.choice(scouts, NUDGES) + steps).clip(centre - half, centre + half)
    return np.concatenate([centre + half * corners, centre + half * sobol, nudged])


def _under_one_noise(space: LatentSpace, latents: Array, draw: Array) -> Array:
    return space.render(latents, np.repeat(draw[None], len(latents), axis=0))


def _losses(space: LatentSpace, predictor: Predictor, latents: Array, draw: Array) -> Array:
    """The autoregressive squared error at the last step, (n,)."""
    chains = _under_one_noise(space, latents, draw)
    if not np.isfinite(chains).all():
        raise UserError("shift=worst: some latents in the box give no chain; lower shift.reach")
    losses = (predictor.rollout(chains[:, : predictor.shape[0]])[:, -1] - chains[:, -1]) ** 2
    if not np.isfinite(losses).all():
        raise UserError("shift=worst: the loss is not finite in the box; lower shift.reach")
    return losses


def costs(
    space: LatentSpace, sources: Array, targets: Array, noise: Array, length: int, p: int
) -> Array:
    """E‖x - x'‖ᵖ between the prompts of each source and each target under shared noise, (N, K)."""
    total = np.zeros((len(sources), len(targets)))
    for draw in noise:
        x, y = (_under_one_noise(space, side, draw)[:, :length] for side in (sources, targets))
        total += distances(x, y) ** p
    return total / len(noise)


def _worth_keeping(losses: Array, cost: Array) -> Array:
    """(K,): those with the top loss, or nearer to some source than all with a higher loss are."""
    order = np.argsort(-losses, kind="stable")
    nearest = np.minimum.accumulate(cost[:, order], axis=1)
    kept = losses == losses.max()
    kept[order[1:]] |= (nearest[:, 1:] < nearest[:, :-1]).any(axis=0)
    return kept
