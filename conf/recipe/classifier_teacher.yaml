# @package _global_
defaults:
  - srnet20
  - _self_

epochs: 15
lr: 0.0007
