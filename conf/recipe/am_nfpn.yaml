# @package _global_
# Section 4 of the AM-NFPN paper, which specifies no schedule, weight decay or augmentation.
epochs: 50
batch_size: 4
optimizer: sgd
lr: 0.01
weight_decay: 0.0005
schedule: cosine
average: 0
augment:
  zoom: [0.7, 1.4]
  shift: 0
  rotation: 0
  mosaic: 0.5
  camera: 0.5
  mixup: 0
  distort: 0
  degrade: 0
