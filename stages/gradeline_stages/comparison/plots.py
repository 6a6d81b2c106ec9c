"""Plots of a training set: its principal components, a SOM and a dendrogram."""

from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from scipy.cluster import hierarchy
from sklearn.decomposition import PCA

from gradeline_stages.classifiers.estimators.prototypes import LabelledSom
from gradeline_stages.classifiers.folds import Folds, sample_rows
from gradeline_stages.reporting.charts import render_chart

MAX_POINTS = 1500
MAX_DIMENSIONS = 64
MAX_LEGEND_CLASSES = 12  # classes in a legend
SIZE_INCHES = (4.6, 4.4)


def render_training_plots(training: Folds, classes: list[str]) -> dict[str, bytes]:
    """Return SVG plots of the `training` set by caption. `classes` names its label indices."""
    rows = sample_rows(training.labels, MAX_POINTS)
    class_indices, labels = np.unique(training.labels[rows], return_inverse=True)
    vectors = training.whole.get_projection(training.scalings[0], MAX_DIMENSIONS)(
        training.features[rows]
    )
    names = ["".join(filter(str.isprintable, classes[index]))[:24] for index in class_indices]
    palette = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20"]
    colors = palette(np.arange(len(names)) % palette.N)
    plots = {
        "PCA: the first two principal components": _draw_principal_components,
        "SOM: each unit's classes; a larger unit won more samples": _draw_som_hits,
        "Dendrogram: classes that join early are alike": _draw_dendrogram,
    }
    return {
        caption: render_chart(
            partial(draw, vectors=vectors, labels=labels, names=names, colors=colors), SIZE_INCHES
        )
        for caption, draw in plots.items()
    }


def _draw_principal_components(
    axes: Axes, vectors: np.ndarray, labels: np.ndarray, names: list[str], colors: np.ndarray
) -> None:
    pca = PCA(2, random_state=0)
    x, y = pca.fit_transform(np.column_stack([vectors, np.zeros(len(vectors))])).T
    markers = [
        axes.scatter(
            x[labels == index], y[labels == index], s=12, color=color, alpha=0.75, linewidths=0
        )
        for index, color in enumerate(colors)
    ]
    first, second = np.nan_to_num(pca.explained_variance_ratio_)
    axes.set(xlabel=f"first: {first:.0%} of the variance", ylabel=f"second: {second:.0%}")
    if len(names) <= MAX_LEGEND_CLASSES:
        axes.figure.legend(markers, names, loc="outside upper center", ncols=4, frameon=False)
    else:
        for index, name in enumerate(names):
            in_class = labels == index
            axes.text(
                x[in_class].mean(), y[in_class].mean(), name, ha="center", va="center", size=7
            )


def _draw_som_hits(
    axes: Axes, vectors: np.ndarray, labels: np.ndarray, names: list[str], colors: np.ndarray
) -> None:
    side = int(np.clip(np.sqrt(len(labels) / 3), 3, 10))
    hits = LabelledSom(side).fit(vectors, labels).hits_
    totals = hits.sum(1)
    for unit in np.flatnonzero(totals).tolist():
        unit_classes = np.flatnonzero(hits[unit])
        y, x = divmod(unit, side)
        radius = 0.2 + 0.28 * np.sqrt(totals[unit] / totals.max())
        axes.pie(
            hits[unit, unit_classes],
            colors=list(colors[unit_classes]),
            center=(x, y),
            radius=radius,
            frame=True,
        )
        if len(names) > MAX_LEGEND_CLASSES:
            axes.text(x, y, names[hits[unit].argmax()][:6], ha="center", va="center", size=7)
    axes.spines[:].set_visible(True)
    axes.set(xlim=(-0.6, side - 0.4), ylim=(-0.6, side - 0.4), xticks=[], yticks=[])


def _draw_dendrogram(
    axes: Axes, vectors: np.ndarray, labels: np.ndarray, names: list[str], colors: np.ndarray
) -> None:
    means = np.array([vectors[labels == index].mean(0) for index in range(len(names))])
    hierarchy.dendrogram(
        hierarchy.linkage(means, "average"),
        ax=axes,
        labels=names,
        orientation="right",
        link_color_func=lambda _: "#5b6670",
        leaf_font_size=min(9, 260 / len(names)),
    )
    axes.set(xlabel="distance between the classes' means")
    axes.spines["left"].set_visible(False)
