# @package _global_
# Without the global state it learns more slowly.
max_frames: 4.2e6
