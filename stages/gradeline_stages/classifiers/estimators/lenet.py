"""Re-export `LeNetFeatures` from `training`, the only package that may import PyTorch."""

from importlib import import_module

# The one import that points up the layers. Only `classifiers.LeNetFeatures` triggers it.
LeNetFeatures = import_module("gradeline_stages.training.characters.lenet_features").LeNetFeatures
