# @package _global_
defaults:
  - am_nfpn_small
  - _self_

augment: {distort: 0.3}
