# YOLOv4 with AM-NFPN, NCIoU and the mixed confidence loss.
kind: detector
size: 416
side: 416
backbone: {kind: darknet, widths: [32, 64, 128, 256, 512, 1024], depths: [1, 2, 8, 8, 4]}
neck: {kind: am_nfpn, widths: [128, 256, 512], depth: 2}
# The paper clusters anchors on its own data. With null, they are fitted to the training data.
head: {kind: yolo, anchors: null, iou_aware: false}
# The paper gives none of these loss weights.
loss: {box: 2.0, overlap: ciou, norm_penalty: 1.0, coordinates: 0, confidence: mixed, background: 1.0}
suppression: {kind: greedy, iou: 0.4}
