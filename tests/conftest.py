import pytest
from hypothesis import HealthCheck, settings

from es_rerank.models.embedder import LocalEmbedder
from es_rerank.settings import Settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def model_cache():
    """Prepared models are shared with the user's own, to spare a download on every run."""
    return Settings().cache / "models"


@pytest.fixture(scope="session")
def embedder(model_cache):
    return LocalEmbedder(Settings().model, model_cache)


@pytest.fixture(scope="session")
def new_cache(tmp_path_factory, model_cache, embedder):
    """Makes a cache folder with the model ready and an empty store."""

    def make():
        folder = tmp_path_factory.mktemp("cache")
        (folder / "models").symlink_to(model_cache)
        return folder

    return make
