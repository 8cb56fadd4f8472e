# One camera's settings, given to `client add-camera`, `client edit-camera` and `count`.
# Coordinates are fractions, 0 to 1, of the frame as the camera delivers it, before `rotate`.
collect: true         # store crops for review; false only counts
rotate: auto          # or the clockwise angle that makes the frame upright: 0, 90, 180 or 270
include: []           # zones, each [left,top,right,bottom] or [[x,y],...]; if any, only they count
exclude: []           # zones that are never analyzed, stored or shown
line: null            # [[x,y],[x,y]]; if it is set, only people who cross it count
direction: both       # or the way that they must cross it: left, right, up or down
schedule: null        # when to count, as in "mon-fri 07:00-19:00; sat"; by default always
timezone: null        # the schedule's IANA time zone; by default this machine's
fps: 12               # the maximum number of frames analyzed per second
side: null            # the locator input's long side; by default the frame's own
min_score: null       # the locator score that a face needs; by default the model's threshold
min_face: 16          # a face whose shorter side stays below this many pixels counts as unsure
min_confidence: 0.75  # as does a face whose highest class probability is below this
device: cpu           # where faces are located; or cuda, cuda:N, auto
capture_size: null    # a USB camera's frame size, as in 1280x720; by default the device's current one
capture_fps: null     # a USB camera's frame rate
certificate: null     # the SHA-256 fingerprint of the only certificate to accept for rtsps or https
