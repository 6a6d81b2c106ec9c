"""k-nearest neighbor voting and learning vector quantization (LVQ)."""

import numpy as np

from gradeline_stages.kernels.compile import inline_kernel, kernel


@inline_kernel
def _find_k_smallest(values: np.ndarray, indices: np.ndarray, smallest: np.ndarray) -> None:
    """Fill `smallest` and `indices` with the k smallest `values`, by stable insertion sort."""
    smallest[:] = np.inf
    indices[:] = 0
    threshold = np.inf
    for i in range(len(values)):
        if values[i] < threshold:
            slot = len(smallest) - 1
            while slot and values[i] < smallest[slot - 1]:
                smallest[slot], indices[slot] = smallest[slot - 1], indices[slot - 1]
                slot -= 1
            smallest[slot], indices[slot] = values[i], i
            threshold = smallest[-1]


@kernel
def count_votes(
    distances: np.ndarray, prototype_labels: np.ndarray, class_count: int, k: int
) -> np.ndarray:
    """Count the classes of each sample's k nearest neighbors.

    Parameters
    ----------
    distances : (N, M) ndarray of float
        Distance from each sample to each prototype.
    prototype_labels : (M,) ndarray of int
    class_count, k : int

    Returns
    -------
    votes : (N, class_count) ndarray of float64
    """
    votes = np.zeros((len(distances), class_count))
    indices = np.empty(k, np.int64)
    smallest = np.empty(k)
    for n in range(len(distances)):
        _find_k_smallest(distances[n], indices, smallest)
        for index in indices:
            votes[n, prototype_labels[index]] += 1
    return votes


@kernel
def move_prototypes(
    prototypes: np.ndarray,
    prototype_labels: np.ndarray,
    vectors: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    rates: np.ndarray,
    k: int,
    min_distance_ratio: float,
) -> None:
    """Run online LVQ updates: attract prototypes of a sample's class and repel the others.

    Parameters
    ----------
    prototypes : (D, M) ndarray of float32
        Updated in place.
    prototype_labels : (M,) ndarray of int
    vectors : (N, D) ndarray of float32
    labels : (N,) ndarray of int
    order, rates : (S,) ndarray
        Sample index and learning rate of each step.
    k : int
        Number of neighbors that vote.
    min_distance_ratio : float
        If 0, the k nearest prototypes move (LVQ1 for k = 1). Otherwise LVQ2: the k-th and the next
        move if only the latter has the sample's class and their distance ratio is at least this.
    """
    distances = np.empty(prototypes.shape[1], np.float32)
    indices = np.empty(k + 1, np.int64)
    smallest = np.empty(k + 1)
    for step in range(len(order)):
        vector, label = vectors[order[step]], labels[order[step]]
        distances[:] = 0
        for axis in range(len(vector)):
            plane, value = prototypes[axis], vector[axis]
            for i in range(len(distances)):
                distances[i] += (plane[i] - value) * (plane[i] - value)
        _find_k_smallest(distances, indices, smallest)
        first, last = 0, k
        if min_distance_ratio:
            is_misordered = (
                prototype_labels[indices[k - 1]] != label and prototype_labels[indices[k]] == label
            )
            if not is_misordered or smallest[k - 1] < min_distance_ratio**2 * smallest[k]:
                continue
            first, last = k - 1, k + 1
        for index in indices[first:last]:
            rate = rates[step] if prototype_labels[index] == label else -rates[step]
            for axis in range(len(vector)):
                prototypes[axis, index] += rate * (vector[axis] - prototypes[axis, index])
