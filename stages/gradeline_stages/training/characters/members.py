"""Train the committee's two members, LeNet and an MLP, and fit their weights."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn

from gradeline_stages.classifiers.inference.mlp import Mlp
from gradeline_stages.datasets.formats.characters import CharacterSet
from gradeline_stages.features.glyphs import GLYPH_PX, extract_glyph_features, fit_glyph_som
from gradeline_stages.models.character_manifest import CharacterManifest
from gradeline_stages.models.character_model import CLASSES, CharacterModel
from gradeline_stages.training.characters.lenet import export_lenet, fit_lenet, fit_network
from gradeline_stages.training.characters.sample_generator import CLASS_PROBABILITIES

MLP_HIDDEN_SIZES = (192, 128)
SOM_SAMPLE_COUNT = 2000
MAX_MLP_SAMPLES = 300_000  # their features take 0.8 GB
FEATURE_CHUNK_SIZE = 4096

_STANDARDIZATION_SAMPLE_COUNT = 20_000


def _fit_mlp(features: np.ndarray, labels: np.ndarray, step_count: int, batch_size: int) -> Mlp:
    """Train the MLP. Standardizes `features` in place, and folds that into the first layer."""
    subset = features[:_STANDARDIZATION_SAMPLE_COUNT].astype(np.float32)
    mean = subset.mean(0)
    std = subset.std(0) + 0.02
    features -= mean.astype(np.float16)
    features /= std.astype(np.float16)
    first = nn.Linear(features.shape[1], MLP_HIDDEN_SIZES[0])
    second = nn.Linear(*MLP_HIDDEN_SIZES)
    last = nn.Linear(MLP_HIDDEN_SIZES[1], len(CLASSES))
    network = nn.Sequential(nn.Dropout(0.1), first, nn.ReLU(), second, nn.ReLU(), last)
    fit_network(network, features, labels, torch.Tensor.float, step_count, batch_size)
    weights = [layer.weight.detach().numpy() for layer in (first, second, last)]
    biases = [layer.bias.detach().numpy() for layer in (first, second, last)]
    weights[0] = weights[0] / std
    biases[0] = biases[0] - weights[0] @ mean
    return Mlp(weights, biases)


def _fit_member_weights(model: CharacterModel, validation: CharacterSet) -> tuple[float, float]:
    """Return the members' logit weights that minimize cross-entropy on `validation` (L-BFGS)."""
    logits = torch.tensor(model.compute_member_logits(validation.images)).permute(1, 2, 0)
    member_weights = torch.tensor([0.5, 0.5], requires_grad=True)
    optimizer = torch.optim.LBFGS([member_weights], line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(logits @ member_weights, torch.tensor(validation.labels))
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    lenet_weight, mlp_weight = member_weights.tolist()
    return round(lenet_weight, 3), round(mlp_weight, 3)


def fit_committee(
    train: CharacterSet, validation: CharacterSet, step_count: int, batch_size: int
) -> CharacterModel:
    """Train both members and calibrate their combination.

    Parameters
    ----------
    train, validation : Characters
        Normalized glyphs, with labels that index `CLASSES`. `validation` sets only the members'
        weights.
    step_count : int
        Optimizer steps for LeNet. The MLP takes a third as many.
    batch_size : int

    Returns
    -------
    CharacterModel
    """
    network = fit_lenet(*train, len(CLASSES), step_count, batch_size=batch_size)
    som = fit_glyph_som(train.images[:SOM_SAMPLE_COUNT], np.random.default_rng(0))
    glyphs, labels = train.select(slice(MAX_MLP_SAMPLES))
    chunks = np.split(glyphs, range(FEATURE_CHUNK_SIZE, len(glyphs), FEATURE_CHUNK_SIZE))
    with ThreadPoolExecutor() as pool:
        feature_chunks = pool.map(
            lambda chunk: extract_glyph_features(chunk, som).astype(np.float16), chunks
        )
        features = np.concatenate(list(feature_chunks))
    mlp = _fit_mlp(features, labels, step_count // 3, batch_size)
    manifest = CharacterManifest(
        offsets=(-np.log(CLASS_PROBABILITIES / CLASS_PROBABILITIES[0])).round(3).tolist()
    )
    model = CharacterModel(manifest, export_lenet(network, (GLYPH_PX, GLYPH_PX)), som, mlp)
    manifest.votes = _fit_member_weights(model, validation)
    return model
