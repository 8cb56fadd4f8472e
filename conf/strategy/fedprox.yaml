target: flwr.serverapp.strategy.FedProx
single_deltas: false
proximal_mu: 0.01
