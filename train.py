"""The `@hydra.main` program `gevrey_ood.cli.programs.train`; try `python train.py --help`.

`gevrey-ood train` runs the same code.
"""

import sys

from gevrey_ood.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
