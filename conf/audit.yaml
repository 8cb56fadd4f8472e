# `fedmask audit`. It also accepts the site's `privacy.*`, `max_releases` and `device`, with the
# defaults of client.yaml. `start` and the other settings of rounds.yaml describe the honest server
# of `membership`. The malicious server of `epsilon` and `inversion` takes only its architecture.
defaults:
  - rounds
  - _self_

canaries:             # audit epsilon
  count: 16384        # if all guesses are correct, this many give a lower bound just above 8
  size: 16            # the input size that the server requests, in pixels
membership:
  candidates: 512     # the faces, of which a random half are the site's in each run
  runs: 2             # the runs that are attacked
  references: 1       # the pairs of reference runs; each face is a member in one run of a pair
inversion:
  faces: [2, 8, 32]   # the site's number of faces; the controls are decided on the smallest
  min_faces: 8        # a smaller site is attacked repeatedly, until it totals this many faces
  gallery: 500        # the faces among which the true crop is ranked
  size: 32            # the input size that the server requests, in pixels
  iterations: 80
