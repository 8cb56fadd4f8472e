title: The mixed confidence loss
about: DRFL with the AM-NFPN paper's confidence loss, and with its own.
settings: [model=drfl, split=central, rounds=20, holdout=0, dev=0.15, optimizer=muon, lr=0.003]
arms:
  BCE and MSE: [model.loss.confidence=mixed]
  Quality focal: [model.loss.confidence=focal]
