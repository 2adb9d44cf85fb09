"""Chains, shifts and reference predictors, in NumPy."""

from gevrey_ood.tasks.any_shifts import Corrupt, Drift, Length
from gevrey_ood.tasks.base import AdaptiveShift, Array, LatentShift, NextStep, NoShift, Shift, Task
from gevrey_ood.tasks.compose import Compose, UnseenPairs
from gevrey_ood.tasks.cot import ChainOfThought
from gevrey_ood.tasks.cot_shifts import Permute, Scale
from gevrey_ood.tasks.file import FileTask
from gevrey_ood.tasks.file_shift import FileShift
from gevrey_ood.tasks.function_shifts import (
    InputScale,
    LabelNoise,
    NewTasks,
    Orthant,
    Skew,
    Subspace,
    WeightScale,
)
from gevrey_ood.tasks.function_task import FunctionTask
from gevrey_ood.tasks.functions import Quadratic, ReluNet, Sparse, Tree
from gevrey_ood.tasks.latents import LatentSpace
from gevrey_ood.tasks.linear import Linear
from gevrey_ood.tasks.markov import Concentration, Markov
from gevrey_ood.tasks.mean_square import MeanSquare, Range
from gevrey_ood.tasks.recall import Recall
from gevrey_ood.tasks.task_checks import check_task
from gevrey_ood.tasks.worst import Worst

__all__ = [
    "AdaptiveShift",
    "Array",
    "ChainOfThought",
    "Compose",
    "Concentration",
    "Corrupt",
    "Drift",
    "FileShift",
    "FileTask",
    "FunctionTask",
    "InputScale",
    "LabelNoise",
    "LatentShift",
    "LatentSpace",
    "Length",
    "Linear",
    "Markov",
    "MeanSquare",
    "NewTasks",
    "NextStep",
    "NoShift",
    "Orthant",
    "Permute",
    "Quadratic",
    "Range",
    "Recall",
    "ReluNet",
    "Scale",
    "Shift",
    "Skew",
    "Sparse",
    "Subspace",
    "Task",
    "Tree",
    "UnseenPairs",
    "WeightScale",
    "Worst",
    "check_task",
]
