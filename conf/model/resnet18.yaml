# SRNet20's layout without the kernel size search.
defaults:
  - srnet20
  - _self_

kernels: [3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3]
