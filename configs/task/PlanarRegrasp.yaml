# @package _global_
task:
  simulator: planar
  id: PlanarRegrasp
num_envs: 3072
max_frames: 7e6
algo:
  epochs: 2
  minibatches: 8
