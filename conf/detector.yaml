# Settings of `evaluate`, which `detect` shares. null keeps the default.
side: null        # the long side of the locator's input; by default the image's, from 640 to 1920
min_score: null   # the minimum confidence that a box is a face
threads: null     # per image; by default 1, with one image on each core
device: null      # cpu by default; or cuda, cuda:N, auto
verify: null      # true by default: a classifier trained with non_faces rejects non-faces
