# @package _global_
defaults:
  - drfl
  - _self_

epochs: 30
lr: 0.0005
