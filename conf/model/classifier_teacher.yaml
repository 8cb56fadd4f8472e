kind: timm
size: 128
name: resnet50.a1_in1k
