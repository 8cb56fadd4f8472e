# The paper's architecture. The anchor sizes are assumed: they are RetinaFace's.
kind: drfl
size: 640
backbone: {kind: timm, name: resnet50.a1_in1k}
neck: {width: 256, smooth: true, dilated: true}
head: {priors: [[16, 32], [64, 128], [256, 512]], variances: [0.1, 0.2]}
loss: {kind: retinaface, box: 0.25, landmarks: 0.1}
suppression: {kind: greedy, iou: 0.4}
