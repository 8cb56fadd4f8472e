defaults:
  - rounds
  - _self_

start: scratch        # the shipped classifier was trained on the public datasets
rounds: 40
privacy:
  mode: full_model    # the paper's algorithm; or dp_adapter, which has a deployment's defaults for
                      # start, gates and epsilon, and as many rounds as the budget allows
gates: false
batch_size: 64
lr: 0.004
decay: true
cap: null             # the largest client's face count, so that every epoch is a full pass
min_scored: 0

clients: 10
participants: null    # the number of clients that train in a round; by default all
redraw: false         # resample the participants in each round; otherwise use the first clients
split: even           # or dirichlet, size, source (a client per directory), central (one client)
alpha: 0.5            # dirichlet: the concentration; lower values give a client fewer classes
size_skew: 1.0        # size: the standard deviation of the logarithm of the clients' sizes
dropout: 0            # the probability that a participant drops out before it contributes
label_noise: 0        # the fraction of training faces that get a wrong label

epsilon: null         # each client's privacy budget; with full_model, for DP-SGD over the whole run
delta: 1.0e-5
clip: 1.0             # DP-SGD's maximum gradient norm
summation: clear      # or masked (secure aggregation, as deployed); the models are identical

holdout: 0.1          # the fraction of each client's images on which it evaluates; 0 for none
dev: null             # the fraction of DATA withheld from all clients, for tuning and calibration;
                      # by default 0.1 if there is no other evaluation data
public: 0             # the fraction of DATA withheld from all clients, to pretrain the model on
public_epochs: 20
search_epochs: 0      # first search for the kernel sizes, without a latency penalty as in the paper
teacher: null         # a model file from which every client distills
loss_hook: null       # module.function in --config-dir: a client's loss, in place of cross entropy
update_hook: null     # module.function in --config-dir: changes a client's delta before it is sent
eval_every: 1         # the rounds between evaluations on dev and --val; the last is always evaluated
eval_train: 0         # also evaluate on up to this many of the faces that are trained on

engine: local         # or ray
ray:
  address: null       # of a running cluster; by default one is started on loopback
  cpus: 1             # for each worker
  gpus: 0             # for each worker; 0.25 puts four on a GPU
workers: null         # local: clients that train concurrently; by default one per core, 1 on a GPU
device: auto
compile: false
