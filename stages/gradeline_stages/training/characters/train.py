"""Train the character model from public data sets and a directory of fonts."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from gradeline_stages.datasets.formats.characters import CharacterSet, read_character_sets
from gradeline_stages.models.character_model import CharacterModel
from gradeline_stages.training.characters.sample_generator import SampleGenerator

GENERATION_CHUNK_SIZE = 2000
MAX_VALIDATION_SAMPLES = 20_000


@cache
def _get_generator(data_directory: Path, fonts: tuple[Path, ...], split: str) -> SampleGenerator:
    cv2.setNumThreads(1)
    return SampleGenerator(read_character_sets(data_directory)[split], fonts)


def _generate_chunk(
    data_directory: Path, fonts: tuple[Path, ...], split: str, seed: int
) -> CharacterSet:
    return _get_generator(data_directory, fonts, split).generate(GENERATION_CHUNK_SIZE, seed)


def train_characters(
    data_directory: Path, font_directory: Path, sample_count: int, step_count: int, batch_size: int
) -> CharacterModel:
    """Generate samples on all cores, and train the committee, on a GPU if there is one.

    Parameters
    ----------
    data_directory : Path
        Contains MNIST, EMNIST, optdigits and USPS.
    font_directory : Path
        Searched recursively for .ttf and .otf files.
    sample_count : int
        Training samples to generate. A tenth as many, up to `MAX_VALIDATION_SAMPLES`, are generated
        for validation.
    step_count, batch_size : int
        As for `fit_committee`.

    Returns
    -------
    CharacterModel
    """
    datasets = read_character_sets(data_directory)
    fonts = tuple(sorted(font_directory.rglob("*.[ot]tf")))
    split_sizes = {
        "train": sample_count,
        "held_back": min(sample_count // 10, MAX_VALIDATION_SAMPLES),
    }
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn")) as pool:
        split_chunks = [
            # A chunk's seed is the index of its first sample, so the splits share no seed.
            pool.map(
                partial(_generate_chunk, data_directory, fonts, split),
                range(start, start + count, GENERATION_CHUNK_SIZE),
            )
            for start, (split, count) in zip((0, sample_count), split_sizes.items(), strict=True)
        ]
        # Imported late, so that the worker processes do not load PyTorch.
        from gradeline_stages.training.characters.members import fit_committee

        train, validation = (
            CharacterSet(*map(np.concatenate, zip(*chunks, strict=True))) for chunks in split_chunks
        )
    model = fit_committee(train, validation, step_count, batch_size)
    model.manifest.card = {
        "characters": {name: len(dataset.labels) for name, dataset in datasets["train"].items()},
        "fonts": len(fonts),
        "examples": len(train.labels),
        "steps": step_count,
        "batch": batch_size,
    }
    return model
