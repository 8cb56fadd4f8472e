# @package _global_
epochs: 30
batch_size: 64
optimizer: adam       # or muon, with which Adam still updates all but the inner convolutions
lr: 0.003
weight_decay: 0.05
schedule: cosine      # or paper, or constant
average: 0.05         # the final weights are averaged over this last fraction of the steps
augment:
  zoom: [0.85, 1.3]
  shift: 0.1          # the maximum translation, as a fraction of the crop's side
  rotation: 25        # the maximum, in degrees
  mosaic: 0
  camera: 0.8         # the probability of color casts, darkness, blur and noise
  degrade: 0          # the probability of infrared, low light, strong blur or compression
