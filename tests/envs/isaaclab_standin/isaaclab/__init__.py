"""A stand-in for Isaac Lab, with the habits of the version that STANDIN_ISAACLAB names."""

import os

VERSION = int(os.environ["STANDIN_ISAACLAB"])
