"""The weights that a site need not download."""

from contextlib import suppress

from fedmask import weights
from fedmask.common.errors import FedmaskError
from fedmask.flower.chunks import ChunkCache
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask_client.federation.published_history import PublishedHistory
from fedmask_client.storage.directory import SiteDirectory


def create_chunk_cache(directory: SiteDirectory) -> ChunkCache:
    """Create a cache with the shipped classifier and the last model that this server sent.

    A model from a previous server is left out, because a cache hit would reveal it.
    """
    paths = [weights.CLASSIFIER]
    if PublishedHistory(directory).has_model():
        paths.append(directory.model_path)
    cache = ChunkCache()
    for path in paths:
        with suppress(FedmaskError, OSError):  # A missing or damaged model is downloaded.
            cache.add_payload(serialize_state(ModelFile.load(path).state))
    return cache
