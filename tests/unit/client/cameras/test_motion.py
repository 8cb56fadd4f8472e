import numpy as np
import pytest

from fedmask_client.cameras.motion import MotionDetector

SIZE_WH = (330, 190)


def create_scene(brightness=1.0):
    gradient = np.linspace(0, 200 * brightness, SIZE_WH[0])
    return np.broadcast_to(gradient[:, None], (SIZE_WH[1], SIZE_WH[0], 3)).astype(np.uint8)


def test_sensor_noise_is_not_motion():
    rng = np.random.default_rng(0)
    detector = MotionDetector(SIZE_WH, 1)
    for now in range(10):
        noisy = create_scene() + rng.normal(0, 4, (SIZE_WH[1], SIZE_WH[0], 3))
        motion = detector.update(noisy.clip(0, 255).astype(np.uint8), now)
    assert motion.find_changed_regions(-1).tolist() == [[0, 0, *SIZE_WH]]
    assert len(motion.find_changed_regions(0)) == 0


@pytest.mark.parametrize("brightness", [1, 0.15], ids=["day", "night"])
def test_small_faint_object_is_motion(brightness):
    detector = MotionDetector(SIZE_WH, 1)
    before = detector.update(create_scene(brightness), 0)
    bgr = create_scene(brightness)
    bgr[90:102, 90:102] += round(40 * brightness)
    motion = detector.update(bgr, 1)
    boxes = np.array([[90.0, 90, 102, 102], [200, 90, 212, 102]])
    assert motion.have_changed(boxes, 0).tolist() == [True, False]
    assert not before.have_changed(boxes, 0).any()


def test_gradual_change_accumulates():
    detector = MotionDetector(SIZE_WH, 1)
    for now in range(20):
        bgr = create_scene()
        bgr[90:120, 90:120] += now
        motion = detector.update(bgr, now)
    assert len(motion.find_changed_regions(0)) == 1
