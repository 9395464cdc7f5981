"""Split and Aggregate Policy Gradients (arXiv 2407.20230) as TorchRL parts."""

__version__ = "0.1.0"
