"""The interface of an inference network: its input names, and the metadata in ONNX files."""

import json
from dataclasses import asdict, dataclass
from typing import Literal, Self

from fedmask.common.errors import ModelError
from fedmask.models.family import ModelFamily

INPUT_NAMES = ("bgr", "min_score")
"""The names of a detection model's inputs. A classifier has only the first."""

METADATA_KEY = "fedmask"
"""The ONNX metadata property that holds `NetworkMetadata` as JSON."""

MAX_INPUT_SIDE = 4096
FORMAT_VERSION = 2
_BASE_FORMAT_VERSION = 1  # without `verifies_faces`, which earlier releases can read


class NewerFormatError(ModelError):
    """The metadata has a format version above `FORMAT_VERSION`."""


# This is a standard dataclass, because importing pydantic would slow down `fedmask detect`.
@dataclass(frozen=True)
class NetworkMetadata:
    """What a caller needs to prepare a network's input and to postprocess its output.

    Attributes:
        family: Stored under the key `role`.
        size: A classifier's input size, a locator's training size, or a detector's default side.
        suppression_iou: The IoU threshold of greedy non-maximum suppression.
        suppression: The kind of non-maximum suppression.
        max_side: The upper bound on the input's long side.
        alignment: The number that the input's height and width must be multiples of.
        verifies_faces: Whether a classifier has `face_probability` as its second output.
    """

    family: ModelFamily
    size: int
    suppression_iou: float = 1.0
    suppression: Literal["greedy", "matrix"] = "greedy"
    max_side: int = MAX_INPUT_SIDE
    alignment: int = 32
    verifies_faces: bool = False

    def to_json(self) -> str:
        """Serialize with the stored keys and the format version."""
        fields = asdict(self)
        family = fields.pop("family")
        version = FORMAT_VERSION
        if not self.verifies_faces:
            del fields["verifies_faces"]
            version = _BASE_FORMAT_VERSION
        return json.dumps({"role": family, **fields, "format_version": version})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the output of `to_json`.

        Raises:
            NewerFormatError: A later version of fedmask wrote it.
            KeyError, TypeError, ValueError: It is malformed.
        """
        fields = json.loads(text)
        if fields.pop("format_version") > FORMAT_VERSION:
            raise NewerFormatError("exported in a newer format", "upgrade fedmask")
        family = ModelFamily(fields.pop("role"))
        return cls(family, **fields)
