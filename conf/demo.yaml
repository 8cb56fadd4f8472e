# The server's settings, and those that the demo gives its sites.
defaults:
  - server
  - _self_

rounds: null          # the sites spread their budget over this many; by default as a site's settings do
privacy:
  epsilon: null       # each site's budget; by default 8
deadline: 600
keep_versions: null   # the demo measures every version at its end
clients: 3
device: cpu
