"""Flexible discriminant analysis (Hastie, Tibshirani and Buja) on Friedman's MARS."""

import numpy as np

from gradeline_stages.classifiers.estimators.base import COUNT, NOT_NEGATIVE, ArrayClassifier
from gradeline_stages.classifiers.inference.decision_functions import Splines

Hinges = tuple[int, ...]  # a term: the candidate hinges that it multiplies
MIN_RESIDUAL_FRACTION = 1e-4  # of a candidate, which the terms before it must leave unexplained


class FlexibleDiscriminant(ArrayClassifier):
    """FDA: MARS regresses the class indicators on one shared basis, and LDA works on the fit.

    The basis grows to `max_terms` products of up to `order` hinges, with `n_knots` quantiles of
    each feature to choose from. It is then pruned by generalised cross-validation, in which a
    knot costs `penalty` parameters; `n_terms_` remain.
    """

    _parameter_ranges = {
        "max_terms": COUNT,
        "order": COUNT,
        "n_knots": COUNT,
        "penalty": NOT_NEGATIVE,
    }

    def __init__(self, max_terms: int = 40, order: int = 2, n_knots: int = 7, penalty: float = 2.0):
        self.max_terms = max_terms
        self.order = order
        self.n_knots = n_knots
        self.penalty = penalty

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> Splines:
        # The candidates come in mirrored pairs. A last one, of constant value, pads short terms.
        levels = np.arange(1, self.n_knots + 1) / (self.n_knots + 1)
        axes = np.append(np.arange(vectors.shape[1]).repeat(2 * self.n_knots), 0)
        coefficients = np.outer(
            1 / np.maximum(vectors.std(0), 1e-12), np.tile([1, -1], self.n_knots)
        )
        signs = np.append(coefficients, 0)
        knots = np.append(np.quantile(vectors, levels, axis=0).T.repeat(2) * signs[:-1], -1)
        hinges = np.maximum(signs * vectors[:, axes] - knots, 0)
        targets = np.eye(class_count)[labels]
        max_terms = min(self.max_terms, len(labels) // 2)
        terms = _run_forward_pass(
            hinges[:, :-1].astype(np.float32), axes[:-1], targets, max_terms, self.order
        )
        factors = np.array([term + (-1,) * (self.order - len(term)) for term in terms])
        basis = hinges[:, factors].prod(2)
        selected = _run_backward_pass(basis, targets, self.penalty)
        factors, self.n_terms_ = factors[selected], len(selected)
        weights, biases = _fit_lda(basis[:, selected], targets)
        return Splines(axes[factors], signs[factors], knots[factors], weights, biases)


def _run_forward_pass(
    hinges: np.ndarray, axes: np.ndarray, targets: np.ndarray, max_terms: int, order: int
) -> list[Hinges]:
    """Run the MARS forward pass: greedily add the best term-hinge product and its mirror.

    For each candidate, it tracks the product with the residuals and the squared norm orthogonal to
    the basis. One matrix product updates both for a new direction.
    """
    residuals = targets.astype(np.float32)
    squares, directions = hinges**2, np.zeros((max_terms + 2, len(hinges)), np.float32)
    terms: list[Hinges] = []
    parents: list[Hinges] = []
    values = np.empty((0, len(hinges)), np.float32)
    residual_products = np.empty((0, len(axes), targets.shape[1]), np.float32)
    residual_norms, min_norms = np.empty((2, 0, len(axes)), np.float32)
    additions: list[Hinges] = [()]
    while additions and len(terms) < max_terms:
        for term in additions:
            column, basis = hinges[:, list(term)].prod(1), directions[: len(terms)]
            direction = column - (basis @ column) @ basis
            direction -= (basis @ direction) @ basis  # once more, for float32's sake
            if direction @ direction <= MIN_RESIDUAL_FRACTION / 2 * (column @ column):
                continue
            direction = directions[len(terms)] = direction / np.linalg.norm(direction)
            terms.append(term)
            explained, overlaps = direction @ residuals, (values * direction) @ hinges
            residuals -= np.outer(direction, explained)
            residual_products -= overlaps[..., None] * explained
            residual_norms -= overlaps**2
            if len(term) < order:
                squared_norms = column**2 @ squares
                projected_norms = (((directions[: len(terms)] * column) @ hinges) ** 2).sum(0)
                is_repeat = np.isin(axes, axes[list(term)])
                parents.append(term)
                values = np.vstack([values, column])
                residual_products = np.concatenate(
                    [residual_products, [hinges.T @ (residuals * column[:, None])]]
                )
                residual_norms = np.vstack([residual_norms, squared_norms - projected_norms])
                min_norms = np.vstack(
                    [min_norms, np.where(is_repeat, np.inf, MIN_RESIDUAL_FRACTION * squared_norms)]
                )
        gains = np.where(
            residual_norms > min_norms,
            (residual_products**2).sum(2) / np.maximum(residual_norms, 1e-12),
            0,
        )
        parent, hinge = map(int, np.unravel_index(gains.argmax(), gains.shape))
        min_norms[parent, hinge] = np.inf
        has_gain = gains.max() > 1e-6 * len(hinges)
        additions = [
            (*parents[parent], hinge_index) for hinge_index in (hinge, hinge ^ 1) if has_gain
        ]
    return terms[:max_terms]


def _run_backward_pass(basis: np.ndarray, targets: np.ndarray, penalty: float) -> list[int]:
    """Run the MARS backward pass, and return the columns of `basis` with the lowest GCV."""
    inverse = np.linalg.inv(basis.T @ basis)
    weights = inverse @ (basis.T @ targets)
    error = ((targets - basis @ weights) ** 2).sum()
    selected, subsets = list(range(basis.shape[1])), []
    while True:
        residual_dof = 1 - (len(selected) + penalty * (len(selected) - 1) / 2) / len(basis)
        subsets.append((error / max(residual_dof, 1e-6) ** 2, len(selected), selected.copy()))
        if len(selected) == 1:
            return min(subsets)[2]
        costs = (weights[selected[1:]] ** 2).sum(1) / inverse.diagonal()[selected[1:]]
        error += costs.min()
        dropped = selected.pop(1 + int(costs.argmin()))
        update_factors = inverse[:, dropped] / inverse[dropped, dropped]
        weights -= np.outer(update_factors, weights[dropped])
        inverse -= np.outer(update_factors, inverse[dropped])


def _fit_lda(basis: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and biases, on the basis, of LDA on the fitted indicators."""
    regression = np.linalg.lstsq(basis, targets)[0]
    fitted, sizes = basis @ regression, targets.sum(0)
    means = targets.T @ fitted / sizes[:, None]
    within = fitted - targets @ means
    # The indicators sum to one, so their covariance is singular without the ridge.
    covariance = within.T @ within / len(basis) + 1e-6 * np.eye(len(sizes))
    centered = means - fitted.mean(0)
    coefficients = np.linalg.solve(covariance, centered.T)
    biases = np.log(sizes / len(basis)) - ((fitted.mean(0) + centered / 2) * coefficients.T).sum(1)
    return regression @ coefficients, biases
