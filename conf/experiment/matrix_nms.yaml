title: Matrix NMS
about: DRFL with FMD-Yolo's suppression, and with the greedy one. Both arms train the same weights.
settings: [model=drfl, split=central, rounds=20, holdout=0, dev=0.15, optimizer=muon, lr=0.003]
arms:
  Matrix: [model.suppression.kind=matrix]
  Greedy: [model.suppression.kind=greedy]
