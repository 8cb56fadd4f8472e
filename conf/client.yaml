collect: true         # store crops for review; false makes every camera only count
keep:                 # retention limits for the cameras' crops
  days: 14
  labelled_days: 365
  megabytes: 2000
webhook: null         # a URL that receives the counts when a camera's mask rate is low
notify: null          # Apprise URLs that receive each alert's text, separated by spaces or commas
mqtt: null            # mqtt[s]://USER:PASSWORD@HOST:PORT/TOPIC, a broker for states and counts
mqtt_ca_file: null    # a PEM file with the broker's authority; by default the system's trust store
mqtt_discovery: homeassistant  # Home Assistant's discovery prefix; null announces nothing
alert:
  below: 0.8          # alert when the mask rate's interval is clearly below this
  minutes: 15         # the window over which the rate is computed
  min_people: 10      # the minimum count in that window
  every_minutes: 60   # the minimum interval between two alerts of one kind for one camera
  down_minutes: 2     # how long a camera is down before an alert; null disables that alert
page_port: null       # the dashboard's loopback port; by default a free one, which is then reused
tune_after: 60        # seconds after the last new label; null disables local fine-tuning
self_training: false  # also train without any labels, on tracks with confident predictions

min_cohort: 3         # never contribute to a sum over fewer sites than this
min_labels: 10        # the minimum number of new labeled faces on which the site starts to train
max_epochs: 10        # the maximum epochs that the server may request for a round
max_releases: 5       # full_model: the updates, and the evaluations, that the site sends for one set of labels
max_width: 32         # the maximum model width that it may request
max_size: 96          # the maximum input size, in pixels
peers: []             # fingerprints; if there are any, no other site may be in a cohort
privacy:
  mode: dp_adapter    # or full_model, which has no differential privacy and needs an approved roster
  epsilon: null       # the budget of each track or image; by default 8
  delta: 1.0e-5
  steps: 10           # the gradient steps over which a generation spends its budget
  noise: null         # the noise multiplier; if it is set, it determines the number of steps
  clip: 1.0           # the maximum norm of each track's or image's gradient
  batch_size: null    # the expected number of tracks or images in a step; by default all
  weight: 1.0         # scales the site's release, and so its influence
  score_noise: null   # the noise multiplier for evaluations; by default calibrated to the budget
fleet:                # sharing daily mask rates with the operator, as the mean over a group of sites
  group: []           # the group's fingerprints, including this site's; empty shares nothing
  epsilon: 1.0        # what each counted track spends on this, in addition to privacy.epsilon
device: auto          # CUDA when present; or cpu, cuda, cuda:N
threads: null         # for training; by default one per core, or half as many if there are cameras
