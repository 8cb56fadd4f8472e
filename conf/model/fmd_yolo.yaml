# Im-Res2Net-101 with En-PAN, the IoU and IoU-aware losses, and Matrix NMS.
kind: detector
size: 640
side: 640
backbone:
  kind: resnet
  name: res2net101d
  widths: [64, 128, 256, 512]
  depths: [3, 4, 23, 3]
  dilations: [1]
  deformable: [4, 5]
  non_local: [3, 4]
neck: {kind: en_pan, widths: [256, 512, 1024], depth: 3}
head: {kind: yolo, anchors: null, iou_aware: true}
# The IoU loss has the paper's weight. Its form is assumed: PP-YOLO, with that weight, uses 1 - IoU^2.
loss: {box: 2.5, overlap: squared_iou, norm_penalty: 0, coordinates: 1.0, confidence: bce, background: 1.0}
suppression: {kind: matrix, iou: 0.4}
