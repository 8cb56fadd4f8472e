defaults:
  - am_nfpn
  - _self_

size: 192
side: 512
backbone: {widths: [8, 16, 32, 64, 96, 128], depths: [1, 1, 2, 2, 1]}
neck: {widths: [32, 48, 64], depth: 1}
