# @package _global_
# Table 2 of the FMD-Yolo paper: on md3, 150,000 steps, with one decay of lr after 130,000.
epochs: 1320
batch_size: 6
optimizer: sgd
lr: 0.000625
weight_decay: 0.0005
schedule: steps
drops: [0.867]      # the fractions of the run at which lr decays
drop: 0.1           # the multiplier of lr at each of them
average: 0
augment:
  zoom: [0.5, 1.5]
  shift: 0
  rotation: 0
  mosaic: 0
  camera: 0.5
  mixup: 1
  distort: 0
  degrade: 0
