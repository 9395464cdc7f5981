# @package _global_
# Any Gymnasium env with a tuple of agents: add task.id=MODULE:ID.
task:
  simulator: multiagent
num_envs: 48
max_frames: 1e6
algo:
  horizon: 32
  epochs: 4
  minibatches: 4
  lr: 1e-3
  lr_schedule: linear
  entropy_coeff: 0.01
model:
  mlp: [128, 128]
  separate_critic: true
