"""Training of the character committee on generated samples."""

import numpy as np
import pytest

pytest.importorskip("torch")

from gradeline_stages.datasets.formats.characters import CharacterSet
from gradeline_stages.models.character_model import CLASSES, CharacterModel
from gradeline_stages.synthetic.handwriting.pen import draw_character
from gradeline_stages.training.characters.members import fit_committee
from gradeline_stages.training.characters.sample_generator import SampleGenerator


def test_committee_trained_on_generated_samples_is_accurate_after_reload(tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(20) % 10
    digits = CharacterSet(
        np.stack([draw_character(str(label), 20, rng) for label in labels]), labels
    )
    samples = SampleGenerator({"digits": digits}, fonts=()).generate(1200, seed=0)
    assert set(samples.labels) == set(range(len(CLASSES)))
    subset = samples.select(np.isin(samples.labels, (0, 1, 4, 7)))
    train = subset.select(slice(50, None))
    validation = subset.select(slice(50))
    fit_committee(train, validation, step_count=60, batch_size=16).save(tmp_path)
    logits = CharacterModel.load(tmp_path).compute_member_logits(validation.images)
    assert ((logits.argmax(2) == validation.labels).mean(1) > 0.7).all()
