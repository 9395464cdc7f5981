# @package _global_
compile: true
num_envs: 48
max_frames: 6e4
