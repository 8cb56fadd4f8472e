# Faster R-CNN on ResNet50 with hybrid dilation.
# The sizes of the pyramid and the head are assumed: they are Faster R-CNN's standard sizes.
kind: detector
size: 640
side: 640
backbone:
  kind: resnet
  name: resnet50
  widths: [64, 128, 256, 512]
  depths: [3, 4, 6, 3]
  dilations: [1, 2, 3]
  deformable: []
  non_local: []
neck: {kind: fpn, width: 256}
head:
  kind: rcnn
  sizes: [[16, 32], [64, 128], [256, 512]]
  ratios: [0.5, 1, 2]
  width: 1024
  proposals: 1000
  samples: 512
loss: null
suppression: {kind: greedy, iou: 0.4}
