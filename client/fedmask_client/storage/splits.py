"""The two disjoint parts of a site's labeled data."""

from enum import StrEnum


class DataSplit(StrEnum):
    """The permanent use of a track or image. The ledger and `status` show these values."""

    TRAINING = "training"
    EVALUATION = "scoring"
