"""Repair a trained predictor at test time. Importing this package does not import torch."""

from gevrey_ood.adapters.base import Adapter
from gevrey_ood.adapters.finetune import Finetune
from gevrey_ood.adapters.rescale import Rescale
from gevrey_ood.adapters.residual import Residual

__all__ = ["Adapter", "Finetune", "Rescale", "Residual"]
