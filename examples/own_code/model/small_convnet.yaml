kind: module
size: 32
target: own_network.SmallConvnet
options: {width: 16}
