# @package _global_
# Any Gymnasium env: add task.id=ID.
task:
  simulator: gymnasium
num_envs: 96
max_frames: 6e5
algo:
  horizon: 32
  epochs: 5
  minibatches: 4
  target_kl: 0.008
  max_lr: 1e-3
model:
  mlp: [64, 64]
  separate_critic: true
  log_std: -0.7
