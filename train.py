"""Train a policy. The same as `sapg train`; `python train.py --help` lists the options."""

import sys

from sapg_torchrl.app.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
