defaults:
  - fmd_yolo
  - _self_

size: 192
side: 512
backbone: {widths: [12, 20, 40, 40], depths: [1, 2, 2, 1], deformable: [5], non_local: [4]}
neck: {widths: [48, 64, 96], depth: 1}
