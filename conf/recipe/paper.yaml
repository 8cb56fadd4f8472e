# @package _global_
# Section 4.3 of the DRFL paper: crops of 0.8 to 1 of the image, flips, and Adam then SGD.
# With other `epochs`, the changes at epochs 10, 20 and 40 move in proportion.
epochs: 50
batch_size: 32
optimizer: adam
lr: 0.0005
weight_decay: 0.0005
schedule: paper
average: 0
augment:
  zoom: [1.0, 1.25]
  shift: 0
  rotation: 0
  mosaic: 0
  camera: 0
  degrade: 0
