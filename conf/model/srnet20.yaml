# The kernels are the result of `fedmask search`, recorded in fedmask/weights/srnet20-search.json.
kind: srnet
size: 64
width: 16
bottleneck: false
kernels: [3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3]
dilations: null   # or one of 1, 2 and 3 for each kernel
widths: null      # or the channels of the four stages, at most 1, 2, 4 and 8 times `width`
