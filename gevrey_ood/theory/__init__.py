"""Distances, smoothness and bounds for any model: arrays and callables in, numbers out."""

from gevrey_ood.theory.arrays import Estimate
from gevrey_ood.theory.bounds import paper_curve, repaired_bound, residual_bound, theorem_bound
from gevrey_ood.theory.distance import Bracket, bracket_distance, bracket_l1
from gevrey_ood.theory.hull import hull_distance
from gevrey_ood.theory.smoothness import Fit, Smoothness, gevrey_order, gevrey_order_along

__all__ = [
    "Bracket",
    "Estimate",
    "Fit",
    "Smoothness",
    "bracket_distance",
    "bracket_l1",
    "gevrey_order",
    "gevrey_order_along",
    "hull_distance",
    "paper_curve",
    "repaired_bound",
    "residual_bound",
    "theorem_bound",
]
