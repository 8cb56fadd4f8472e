defaults:
  - rhf
  - _self_

size: 192
side: 512
backbone: {name: resnet50d, widths: [16, 24, 32, 48], depths: [1, 3, 3, 3]}
neck: {width: 32}
head: {sizes: [[14, 24], [40, 64], [104, 168]], ratios: [1.15], width: 192, proposals: 150, samples: 48}
