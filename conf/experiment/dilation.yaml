title: ERFC's dilation
about: DRFL with ERFC's dilated convolution, and with the two plain ones that it replaces.
settings: [model=drfl, split=central, rounds=20, holdout=0, dev=0.15, optimizer=muon, lr=0.003]
arms:
  Dilated: [model.neck.dilated=true]
  Plain: [model.neck.dilated=false]
