target: flwr.serverapp.strategy.FedAdam
single_deltas: false
eta: 0.01
beta_1: 0.9
beta_2: 0.99
tau: 0.001
