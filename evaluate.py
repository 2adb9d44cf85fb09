"""The same as `gevrey-ood evaluate`; try `python evaluate.py --help`."""

import sys

from gevrey_ood.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
