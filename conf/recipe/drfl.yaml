# @package _global_
epochs: 80
batch_size: 32
optimizer: muon
lr: 0.003
weight_decay: 0.05
schedule: cosine
average: 0.03
augment:
  zoom: [1.2, 5]      # an image's long side, in multiples of model.size
  shift: 0.9          # the probability that a tile is positioned to show a face
  rotation: 10        # degrees; one tile in twenty rotates up to four times as far
  mosaic: 0.3         # the probability that a sample is made of four images
  camera: 0.5         # the probability of color casts, darkness, blur and noise
  degrade: 0          # the probability of infrared, low light, strong blur or compression
