"""Entry points, messages and exit codes."""

from gevrey_ood.cli.entry import main

__all__ = ["main"]
