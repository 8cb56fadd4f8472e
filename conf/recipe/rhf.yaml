# @package _global_
# In the RHF paper, the learning rate "decreases by 33%" every three epochs, and each image has 15
# distorted copies.
epochs: 20
batch_size: 8
optimizer: sgd
lr: 0.005
weight_decay: 0.0005
schedule: steps
drops: [0.15, 0.3, 0.45, 0.6, 0.75, 0.9]
drop: 0.67
average: 0
augment:
  zoom: [1, 1]
  shift: 0
  rotation: 0
  mosaic: 0
  camera: 0
  mixup: 0
  distort: 0.94
  degrade: 0
