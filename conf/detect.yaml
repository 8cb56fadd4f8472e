# Settings of `detect`.
defaults:
  - detector
  - _self_

rotate: auto      # for video; or the clockwise angle for every source: 0, 90, 180 or 270
