# @package _global_
defaults:
  - am_nfpn_small
  - _self_

augment: {mixup: 0.15}
