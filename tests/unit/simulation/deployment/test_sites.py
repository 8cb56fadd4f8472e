from types import SimpleNamespace

import numpy as np

from fedmask.data.face_crops import FaceCrops
from fedmask.vision.labels import UNLABELED
from fedmask_simulation.deployment.face_pools import FacePool
from fedmask_simulation.deployment.sites import SiteData, split_site

FACE_COUNT = 160


def sample_site_data(seed):
    faces = FaceCrops(np.zeros((FACE_COUNT, 1, 1, 3)), np.ones(FACE_COUNT), np.arange(FACE_COUNT))
    pool = FacePool(faces, np.zeros((FACE_COUNT, 4)))
    return SiteData.sample(SimpleNamespace(pool=pool, daylight_pool=pool), seed)


def test_sites_splits_and_camera_have_no_face_in_common():
    data = sample_site_data(0)
    sites = [split_site(site) for site in data.list_sites(7, data.limit_site_size(7, 400))]

    assert {(len(site.training_faces), len(site.evaluation_faces)) for site in sites} == {(16, 4)}
    parts = [faces for site in sites for faces in (site.training_faces, site.evaluation_faces)]
    groups = np.concatenate([faces.group for faces in [*parts, data.camera.faces]])
    assert sorted(groups) == list(range(FACE_COUNT))
    assert {*data.camera.faces.label, *data.daylight_camera.faces.label} == {UNLABELED}


def test_seed_determines_the_faces():
    first, same, other = (sample_site_data(seed).pool.faces.group.tolist() for seed in (0, 0, 1))
    assert first == same != other
