# @package _global_
# Any of rware's warehouses, on the batched twin: add task.id=rware:rware-SIZE-Nag-v2.
task:
  simulator: warehouse
num_envs: 192
max_frames: 1e7
algo:
  horizon: 32
  epochs: 2
  minibatches: 8
  lr: 2e-3
  lr_schedule: linear
  # Early rollouts have no delivery, and standardising their advantages would blow up mere noise.
  normalize_advantage: false
  reward_scale: 10
  entropy_coeff: 0.025
  entropy_decay: true
  stagger: 500
model:
  mlp: [128, 64]
  activation: relu
  separate_critic: true
