"""The same as `gevrey-ood train`; try `python train.py --help`."""

import sys

from gevrey_ood.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
