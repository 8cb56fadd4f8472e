"""Decoding a dataset's images in parallel, with a progress bar."""

from collections.abc import Callable, Iterator, Sequence

from fedmask.common.arrays import ImageArray
from fedmask.common.issues import IssueCollector
from fedmask.common.prefetch import prefetch_map
from fedmask.common.progress import track_progress
from fedmask.data.annotations import AnnotatedImage
from fedmask.vision.images import read_image


def map_images[T](
    function: Callable[[AnnotatedImage, ImageArray], T],
    images: Sequence[AnnotatedImage],
    title: str,
    issues: IssueCollector,
) -> Iterator[tuple[AnnotatedImage, T]]:
    """Yield each image with `function(image, bgr)`, in order. `function` runs in worker threads.

    An image is skipped, with an error in `issues`, if decoding or `function` raises a
    `FedmaskError` or an `OSError`.
    """
    futures = prefetch_map(lambda image: function(image, read_image(image.path)), images)
    for image, future in track_progress(futures, title, len(images)):
        with issues.capture_errors():
            yield image, future.result()


def decode_images(
    images: Sequence[AnnotatedImage], title: str, issues: IssueCollector
) -> Iterator[tuple[AnnotatedImage, ImageArray]]:
    """Yield each image with its BGR pixels, in order. A damaged one is added to `issues`."""
    return map_images(lambda _, bgr: bgr, images, title, issues)
