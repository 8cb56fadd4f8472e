"""The three classes, and the names that datasets use for them."""

import re
from enum import IntEnum


class Label(IntEnum):
    """A face's mask state. The member names appear in reports and stored files."""

    no_mask = 0
    mask = 1
    incorrect = 2


UNLABELED = -1
"""The label of a face whose mask state is unknown, as in WIDER FACE."""

LABEL_COLORS_BGR = {
    Label.no_mask: (50, 50, 225),
    Label.mask: (80, 175, 40),
    Label.incorrect: (0, 180, 255),
}

# "face" is not listed, because its label depends on the dataset's other classes.
_SYNONYMS = {
    Label.no_mask: """no_mask no_masks without_mask without_masks unmasked unmasked_face not_masked
        non_mask no_face_mask face_no_mask face_without_mask not_wearing_mask mask_off""",
    Label.mask: """mask masks with_mask with_masks masked masked_face face_mask face_with_mask
        have_mask has_mask wearing_mask mask_on correct_mask mask_correct mask_worn_correctly
        mask_weared_correct proper_mask""",
    Label.incorrect: """incorrect incorrect_mask mask_incorrect with_incorrect_mask
        mask_weared_incorrect mask_weared_incorrectly mask_worn_incorrectly mask_worn_incorrect
        incorrectly_worn_mask incorrectly_worn incorrectly_masked face_with_mask_incorrect
        with_mask_incorrect improper_mask improperly_worn_mask wrong_mask""",
}


def normalize_class_name(name: str) -> str:
    """Remove case and separators from a class name, for comparison."""
    return re.sub(r"[\s_.-]+", "", name).casefold()


LABELS_BY_CLASS_NAME = {
    normalize_class_name(name): label
    for label, names in _SYNONYMS.items()
    for name in names.split()
}
