"""The SAPG loss and the objects that configure it."""

from sapg_torchrl.objectives.aggregation import Aggregation, LeaderFollower, NoBorrowing, Symmetric
from sapg_torchrl.objectives.forms import PAPER, REFERENCE, Form
from sapg_torchrl.objectives.sapg import SAPGLoss

__all__ = [
    "PAPER",
    "REFERENCE",
    "Aggregation",
    "Form",
    "LeaderFollower",
    "NoBorrowing",
    "SAPGLoss",
    "Symmetric",
]
