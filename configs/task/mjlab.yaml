# @package _global_
# Any mjlab task: add task.id=ID.
task:
  simulator: mjlab
num_envs: 6144
max_frames: 1e9
algo:
  horizon: 24
  epochs: 5
  target_kl: 0.01
  max_lr: 1e-3
model:
  mlp: [512, 256, 128]
