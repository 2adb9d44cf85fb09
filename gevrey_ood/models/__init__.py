"""Models, and the predictors that they give. Importing this package does not import torch."""

from gevrey_ood.models.base import Model, Network, TrainableModel
from gevrey_ood.models.decoder import Decoder
from gevrey_ood.models.predictor import FunctionPredictor, Predictor, as_predictor
from gevrey_ood.models.spaces import Numbers, Space
from gevrey_ood.models.symbols import Symbols

__all__ = [
    "Decoder",
    "FunctionPredictor",
    "Model",
    "Network",
    "Numbers",
    "Predictor",
    "Space",
    "Symbols",
    "TrainableModel",
    "as_predictor",
]
