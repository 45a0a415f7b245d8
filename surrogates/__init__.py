"""What stands in: cheap, batched, differentiable models that know their own error."""

from forward.functions import Moments
from surrogates.modal.basis import pod
from surrogates.modal.builders import pod_bnn, pod_ensemble, pod_gp, pod_network
from surrogates.modal.model import PodModel
from surrogates.networks.training import Training
from surrogates.protocol import Refinable, Surrogate
from surrogates.reduced.burgers import ReducedBurgers
from surrogates.reduced.corrected import CorrectedModel, learn_error
from surrogates.reduced.greedy import greedy_basis
from surrogates.reduced.model import ReducedModel
from surrogates.storage import load, save
from surrogates.tuning.search import tune
from surrogates.validation import validate

__all__ = [
    "CorrectedModel",
    "Moments",
    "PodModel",
    "ReducedBurgers",
    "ReducedModel",
    "Refinable",
    "Surrogate",
    "Training",
    "greedy_basis",
    "learn_error",
    "load",
    "pod",
    "pod_bnn",
    "pod_ensemble",
    "pod_gp",
    "pod_network",
    "save",
    "tune",
    "validate",
]
