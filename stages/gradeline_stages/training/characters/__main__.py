"""`python -m gradeline_stages.training.characters`: the defaults are the shipped model's."""

import argparse
from pathlib import Path

from gradeline_stages.core.errors import GradelineError
from gradeline_stages.training.characters.train import train_characters

parser = argparse.ArgumentParser(description="Train the character model.")
parser.add_argument("data", type=Path, help="the directory of MNIST, EMNIST, optdigits and USPS")
parser.add_argument("fonts", type=Path, help="a directory of .ttf and .otf files")
parser.add_argument("out", type=Path, help="the model directory to write")
parser.add_argument("--examples", type=int, default=400_000)
parser.add_argument("--steps", type=int, default=12_000)
parser.add_argument("--batch", type=int, default=128)
arguments = parser.parse_args()
try:
    model = train_characters(
        arguments.data, arguments.fonts, arguments.examples, arguments.steps, arguments.batch
    )
except GradelineError as error:
    parser.error(str(error))
model.save(arguments.out)
