# The lightweight DRFL. The shipped locator is this architecture after pruning.
kind: drfl
size: 256
backbone: {kind: plain, widths: [32, 64, 96, 128], depths: [2, 2, 2]}
neck: {width: 64, smooth: false, dilated: true}
head: {priors: [[16], [64], [192]], variances: [0.25, 0.5]}
loss: {kind: dynamic, box: 2.0, landmarks: 0.04, overlap: diou, norm_penalty: 0, confidence: focal}
suppression: {kind: greedy, iou: 0.4}
