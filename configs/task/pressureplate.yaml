# @package _global_
# Any game in a checkout of PressurePlate: add task.id=ID.
task:
  simulator: pressureplate
  kwargs:
    # Each agent has a plate of its own, which it is not shown.
    agent_ids: one_hot
num_envs: 24
max_frames: 4e5
algo:
  horizon: 32
  epochs: 6
  minibatches: 4
  lr: 2e-3
  lr_schedule: linear
  gamma: 0.95
  lmbda: 0.8
  # It does not decay, since agents that are certain of their moves can block each other for good.
  entropy_coeff: 0.02
  stagger: 500
model:
  mlp: [64, 64]
  separate_critic: true
