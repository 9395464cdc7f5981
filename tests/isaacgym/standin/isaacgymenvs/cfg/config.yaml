defaults:
  - task: Ant
  - train: ${task}PPO
  - _self_

num_envs: ""
seed: 42
pipeline: gpu
sim_device: cuda:0
rl_device: cuda:0
graphics_device_id: 0
headless: false
