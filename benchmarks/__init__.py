"""Speed and memory against other trainers. `python -m benchmarks --help` lists the parts."""
