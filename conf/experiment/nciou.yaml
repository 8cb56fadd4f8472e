title: NCIoU
about: DRFL with the AM-NFPN paper's box loss, with its parts, and with its own DIoU.
settings: [model=drfl, split=central, rounds=20, holdout=0, dev=0.15, optimizer=muon, lr=0.003]
arms:
  NCIoU: [model.loss.overlap=ciou, model.loss.norm_penalty=1]
  CIoU: [model.loss.overlap=ciou, model.loss.norm_penalty=0]
  DIoU: [model.loss.overlap=diou, model.loss.norm_penalty=0]
