"""Hydra configuration, installed as `gevrey_ood.conf`."""
