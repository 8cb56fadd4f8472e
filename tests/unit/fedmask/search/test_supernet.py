import numpy as np
import torch

from fedmask.models.factory import build_network, restore_network
from fedmask.models.state import get_state
from fedmask.search.supernet import Supernet, SupernetTask
from fedmask.training.tasks.classification import ClassificationTask, Classifier
from fedmask.training.trainer import Trainer
from tests.helpers.config import load_training_config
from tests.helpers.crops import make_colored_crops


def test_extracted_network_computes_what_the_supernet_does(space):
    supernet = Supernet(space, space.reference, get_state(build_network(space.reference)))
    generator = torch.Generator().manual_seed(0)
    rng = np.random.default_rng(0)
    with torch.no_grad():
        for parameter in supernet.parameters():  # Otherwise the branches have equal weights.
            parameter.add_(0.1 * torch.randn(parameter.shape, generator=generator))
        for _ in range(6):
            architecture = supernet.architecture = space.sample(rng)
            bgr = 255 * torch.rand(8, 3, architecture.size, architecture.size, generator=generator)
            network = restore_network(architecture, supernet.extract_state(architecture))
            torch.testing.assert_close(network(bgr), supernet(bgr), atol=1e-3, rtol=1e-3)


def test_resumed_training_equals_uninterrupted_training(space):
    recipe = load_training_config("epochs=2", "batch_size=4", "average=0")
    state = get_state(build_network(space.reference))

    def create_trainer():
        supernet = Supernet(space, space.reference, state)
        classifier = Classifier(space.reference, supernet, torch.device("cpu"))
        task = ClassificationTask(classifier, make_colored_crops(8), recipe.augment)
        return Trainer(SupernetTask(task, supernet, space), recipe, seed=0)

    uninterrupted = create_trainer()
    checkpoints = [uninterrupted.create_checkpoint() for _ in uninterrupted.run_epochs()]
    resumed = create_trainer()
    resumed.load_checkpoint(checkpoints[0])
    resumed.fit()
    np.testing.assert_equal(get_state(resumed.task.network), get_state(uninterrupted.task.network))
