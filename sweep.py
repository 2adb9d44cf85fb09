"""The `@hydra.main` program `gevrey_ood.cli.programs.sweep`; try `python sweep.py --help`.

`gevrey-ood sweep` runs the same code.
"""

import sys

from gevrey_ood.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
