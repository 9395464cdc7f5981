# @package _global_
# Any PettingZoo game with the parallel API: add task.id=MODULE.
defaults:
  - multiagent

task:
  simulator: pettingzoo
