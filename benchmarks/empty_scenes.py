"""The boxes that the cascade reports in scenes without faces, at several values of `min_score`.

python -m benchmarks.empty_scenes DATA

A scene is the largest face-free strip of an image, so DATA must have a box for every face.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.datasets import create_issue_logger, read_images
from benchmarks.reporting import print_row
from fedmask import MaskDetector
from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.decoding import map_images
from fedmask.vision.boxes import expand_boxes, get_box_sizes, get_shorter_sides

_MIN_SCORES = (0.4, 0.45, 0.5, 0.55, 0.6)
_FACE_MARGIN = 0.25  # of a face's width and height
_MIN_SCENE_SIDE = 320  # pixels


def find_empty_region(image: AnnotatedImage) -> tuple[slice, slice] | None:
    """Return the rows and columns of the largest strip beside all faces, if one is large enough."""
    width, height = image.size_wh
    faces = expand_boxes(image.xyxy, _FACE_MARGIN)
    strips = np.array(
        [
            [0, 0, faces[:, 0].min(initial=width), height],
            [0, 0, width, faces[:, 1].min(initial=height)],
            [faces[:, 2].max(initial=0), 0, width, height],
            [0, faces[:, 3].max(initial=0), width, height],
        ]
    )
    strips = strips[get_shorter_sides(strips) >= _MIN_SCENE_SIDE]
    if not len(strips):
        return None
    left, top, right, bottom = strips[get_box_sizes(strips).prod(1).argmax()].astype(int).tolist()
    return slice(top, bottom), slice(left, right)


def main(
    root: Path,
    scene_count: int = 300,
    model_paths: Annotated[list[Path] | None, typer.Option("--model")] = None,
) -> None:
    """Print the boxes in every 100 scenes, for the locator alone and after verification."""
    regions = [(image, find_empty_region(image)) for image in read_images(root)]
    region_by_path = {image.path: region for image, region in regions if region}
    images = [image for image, region in regions if region]
    images = [images[i] for i in np.random.default_rng(0).permutation(len(images))[:scene_count]]
    detector = MaskDetector(
        min_score=min(_MIN_SCORES), model=model_paths or (), threads=1, verify=False
    )
    verifier = MaskDetector(min_score=min(_MIN_SCORES), model=model_paths or (), threads=1)

    def score_scene(image: AnnotatedImage, bgr: ImageArray) -> tuple[FloatArray, FloatArray]:
        scene = np.ascontiguousarray(bgr[region_by_path[image.path]])
        boxes = detector.locate(scene)
        return boxes.score, verifier.verify_faces(scene, boxes).score

    results = map_images(score_scene, images, "Evaluating", create_issue_logger())
    scene_scores = [scores for _, scores in results]
    print_row(f"`min_score`, {len(scene_scores)} scenes", *_MIN_SCORES)
    print("|---" * (1 + len(_MIN_SCORES)) + "|")
    for title, arrays in zip(("Locator", "Verified"), zip(*scene_scores, strict=True), strict=True):
        box_counts = (np.concatenate(arrays)[:, None] >= _MIN_SCORES).sum(0)
        print_row(title, *(f"{100 * count / len(arrays):.1f}" for count in box_counts))


if __name__ == "__main__":
    typer.run(main)
