# @package _global_
# DRFL's recipe, which converges from scratch much faster than the papers' SGD.
defaults:
  - drfl
  - _self_

epochs: 100
batch_size: 16
augment: {zoom: [1.8, 3.8], mixup: 0, distort: 0}
