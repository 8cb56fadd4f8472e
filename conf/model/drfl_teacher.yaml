# The lightweight DRFL's head on a large backbone, as a teacher for distillation.
kind: drfl
size: 256
backbone: {kind: timm, name: resnet50.a1_in1k}
neck: {width: 128, smooth: true, dilated: true}
head: {priors: [[16], [64], [192]], variances: [0.25, 0.5]}
loss: {kind: dynamic, box: 2.0, landmarks: 0.04, overlap: diou, norm_penalty: 0, confidence: focal}
suppression: {kind: greedy, iou: 0.4}
