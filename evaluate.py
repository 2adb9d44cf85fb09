"""The `@hydra.main` program `gevrey_ood.cli.programs.evaluate`; try `python evaluate.py --help`.

`gevrey-ood evaluate` runs the same code.
"""

import sys

from gevrey_ood.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
