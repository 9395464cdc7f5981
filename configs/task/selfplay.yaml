# @package _global_
# Any turn-based PettingZoo game of two players: add task.id=MODULE.
task:
  simulator: selfplay
num_envs: 192
max_frames: 3e5
algo:
  horizon: 16
  epochs: 3
  minibatches: 4
  lr: 2e-3
  lr_schedule: linear
  gamma: 0.9
  lmbda: 0.8
  critic_coeff: 1.0
  entropy_coeff: 0.02
model:
  mlp: [256, 256]
  activation: relu
