"""`python -m gradeline_stages.training.marks`: the defaults are the shipped model's sizes."""

import argparse
import logging
from pathlib import Path

import cv2
import torch

from gradeline_stages.training.marks.train import train_mark_model

parser = argparse.ArgumentParser(description="Train the mark model on simulated sheets.")
parser.add_argument("out", type=Path, help="the model directory to write")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--copies", type=int, default=15_000, help="simulated scans to learn from")
parser.add_argument("--steps", type=int, default=15_000)
arguments = parser.parse_args()
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
# The result depends on the number of threads.
cv2.setNumThreads(1)
torch.set_num_threads(1)
torch.set_flush_denormal(True)
train_mark_model(arguments.seed, arguments.copies, arguments.steps).save(arguments.out)
