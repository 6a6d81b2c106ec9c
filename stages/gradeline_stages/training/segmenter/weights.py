"""Convert a detector's networks to and from `weights.npz`, from which `train --from` continues."""

import torch
from torch import nn

from gradeline_stages.core import segmenter_layout
from gradeline_stages.models.directory import pack_arrays, unpack_arrays
from gradeline_stages.training.matching import match_class_names
from gradeline_stages.training.segmenter.model import PatchNetwork, Segmenter

WIDTH_LAYERS = ("to_eighth.0", "to_eighth.1", "narrow", "context.0")  # one for each of `widths`
PATCH_PREFIX = "patch_"  # of the patch network's keys


def pack_weights(*networks: nn.Module) -> bytes:
    """Return the states as one NPZ file, with the convolution weights in float16."""
    arrays = {
        name: (tensor.half() if name.endswith("matrix") else tensor).numpy()
        for network in networks
        for name, tensor in network.state_dict().items()
    }
    return pack_arrays(arrays)


def unpack_weights(packed: bytes, stored_classes: list[str], classes: list[str]) -> Segmenter:
    """Load a segmenter that was trained on `stored_classes`, with outputs for `classes`.

    A class of the same name keeps its weights, and a new one gets the mean of the stored ones.
    """
    state = _read_state(packed, is_patch_network=False)
    widths = tuple(len(state[f"{layer}.matrix"]) for layer in WIDTH_LAYERS)
    segmenter = Segmenter(len(classes), widths)
    for key in ("head.weight", "head.bias"):
        by_cell = state[key].unflatten(0, (4, -1))
        state[key] = torch.cat(
            [
                _remap_class_rows(rows, segmenter_layout.FIRST_CLASS, stored_classes, classes)
                for rows in by_cell
            ]
        )
    segmenter.load_state_dict(state)
    return segmenter.eval()


def unpack_patch_weights(
    packed: bytes, stored_classes: list[str], classes: list[str]
) -> PatchNetwork:
    """Load the patch network, with its classes converted as by `unpack_weights`."""
    state = _read_state(packed, is_patch_network=True)
    for key in ("patch_head.weight", "patch_head.bias"):
        state[key] = _remap_class_rows(state[key], 0, stored_classes, classes)
    network = PatchNetwork(len(classes))
    network.load_state_dict(state)
    return network.eval()


def _read_state(packed: bytes, is_patch_network: bool) -> dict[str, torch.Tensor]:
    return {
        name: torch.from_numpy(array)
        for name, array in unpack_arrays(packed).items()
        if name.startswith(PATCH_PREFIX) == is_patch_network
    }


def _remap_class_rows(
    rows: torch.Tensor, start: int, stored_classes: list[str], classes: list[str]
) -> torch.Tensor:
    """Replace the `rows` of `stored_classes`, which begin at `start`, by those of `classes`."""
    end = start + len(stored_classes)
    mixing = torch.from_numpy(match_class_names(stored_classes, classes)[1])
    return torch.cat([rows[:start], torch.tensordot(mixing, rows[start:end], 1), rows[end:]])
