"""The same as `gevrey-ood sweep`; try `python sweep.py --help`."""

import sys

from gevrey_ood.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
