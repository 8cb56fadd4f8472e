target: flwr.serverapp.strategy.FedMedian
single_deltas: true
