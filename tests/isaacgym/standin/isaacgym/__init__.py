"""Stands in for NVIDIA's package. Only workers have this folder's parent on their path."""

import os
import sys

print("Importing module 'gym' (a stand-in)")

if "torch" in sys.modules:
    raise ImportError("PyTorch was imported before isaacgym modules.")

# Tests put a statement here to make the start go wrong.
exec(os.environ.get("STANDIN_ON_IMPORT", ""))
