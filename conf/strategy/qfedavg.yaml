# q-FedAvg (Li et al. 2020) gives clients with a higher loss more weight.
target: flwr.serverapp.strategy.QFedAvg
single_deltas: true
q: 0.1
client_learning_rate: 100   # 1 / the Lipschitz estimate. It bounds only the server's step: the
                            # clients' lr, which is Adam's and not SGD's, would stop all progress.
