"""The expected value of rectangles of a piece, as each product of a cutting list."""

from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from gradeline_stages.core.result import Result
from gradeline_stages.grading.interval_runs import ACROSS, AXES
from gradeline_stages.grading.sampling import FACE_SAMPLE_OFFSET, GradeSampler
from gradeline_stages.kernels import limits as codes
from gradeline_stages.optimization.cutting_list import CuttingList


class Selection(NamedTuple):
    """A rectangle, (left, right, top, bottom) in mm, and the product that it is sold as."""

    rectangle: tuple[float, ...]
    product_index: int
    units: float  # pieces, m or m², as the product is priced
    probability: float  # that it meets the product's grade
    value: float


class Valuer:
    """Values rectangles of the piece whose faces are `faces`.

    Parameters
    ----------
    prices : (P,) ndarray
        Current price of each product.
    cut_axes : tuple of int
        Axes on which a saw bounds the rectangles. On the others they span each face.
    """

    def __init__(
        self,
        faces: list[Result],
        cutting_list: CuttingList,
        prices: np.ndarray,
        cut_axes: tuple[int, ...] = (),
    ) -> None:
        self.cutting_list, self.prices, self._cut_axes = cutting_list, prices, cut_axes
        self._rules = rules = cutting_list.rules
        products = cutting_list.products
        # A rip runs straight, so it needs each region's own x, not its distance to a tapered edge.
        untapered = [replace(f, taper_mm=UNSET) for f in faces] if ACROSS in cut_axes else faces
        self.samplers = [GradeSampler(face, rules) for face in untapered]
        self.extents = (faces[0].width_mm or 0, min(face.length_mm or 0 for face in faces))
        # How far inside its nominal edges a tapered or crooked piece may have no wood.
        self.edge_loss_mm = max(abs(f.taper_mm or 0) / 4 + (f.crook_mm or 0) for f in faces)
        self._clearances = np.full(2, np.inf)
        for axis in cut_axes:
            self._clearances[axis] = cutting_list.saws[axis].clearance
            for sampler in self.samplers:
                sampler.piece[codes.CUT_LEFT + 2 * axis :][:2] = 0
        # The worst grade that each product accepts, on the piece and then on each face.
        worst_grade = len(rules.grades) - 1
        self._required_grades = np.array(
            [
                [p.grade, *(p.face_grades.get(str(face.face), worst_grade) for face in faces)]
                for p in products
            ]
        ).T
        bits = {label: 1 << index for index, label in enumerate(cutting_list.excluded_classes)}
        self._product_flags = np.array([sum(bits[c] for c in p.excluded_classes) for p in products])
        class_flags = np.array([bits.get(label, 0) for label in rules.classes])
        self._region_flags = [(s.probabilities > 0) @ class_flags for s in self.samplers]
        self._per = np.array([product.per for product in products])

    def compute_units(self, widths_mm: np.ndarray, lengths_mm: np.ndarray) -> np.ndarray:
        """Return the pieces, m or m² of each product at the (..., P) sizes; 0 where one is 0."""
        meters = np.where(widths_mm > 0, lengths_mm / 1e3, 0)
        return np.select(
            [self._per == "m", self._per == "m2"], [meters, meters * widths_mm / 1e3], meters > 0
        )

    def get_sold_sizes(self, axis: int) -> np.ndarray:
        """Return the (P,) sizes on `axis` that are paid for if it is not cut; 0 if none fits."""
        products, extent = self.cutting_list.products, self.extents[axis]
        return np.array([product.sizes[axis].get_sold_size(extent) for product in products])

    def find_eligible_products(self, rectangles: np.ndarray, products: np.ndarray) -> np.ndarray:
        """Return whether the (R, 4) `rectangles`, as reported, qualify for `products`.

        `products`, (R, M), holds the indices of each rectangle's candidate products.
        """
        grades, flags = zip(
            *(
                sampler.grade_rectangles(
                    self._fit_to_face(rectangles, sampler), self._clearances, None, region_flags
                )
                for sampler, region_flags in zip(self.samplers, self._region_flags, strict=True)
            ),
            strict=True,
        )
        is_allowed = np.bitwise_or.reduce(flags)[:, None] & self._product_flags[products] == 0
        return is_allowed & self._compare_grades(np.array(grades), products)

    def compute_probabilities(self, rectangles: np.ndarray, products: np.ndarray) -> np.ndarray:
        """Return the probabilities that the (R, 4) `rectangles` meet the (R, M) `products`."""
        grades = [
            sampler.sample_rectangles(self._fit_to_face(rectangles, sampler), self._clearances)
            for sampler in self.samplers
        ]
        for index in range(1, len(grades)):
            grades[index] = np.roll(grades[index], FACE_SAMPLE_OFFSET * index, axis=1)
        return self._compare_grades(np.array(grades), products[:, None]).mean(axis=1)

    def select_products(
        self, rectangles: np.ndarray, products: np.ndarray, units: np.ndarray
    ) -> list[Selection]:
        """Return the best of the (R, M) `products` for each of the (R, 4) `rectangles`.

        `units`, (R, M), is 0 for a product that a rectangle is not eligible for.
        """
        probabilities = self.compute_probabilities(rectangles, products)
        values = units * self.prices[products] * compute_discount(probabilities, self.cutting_list)
        best = np.arange(len(values)), values.argmax(axis=1)
        fields = (table[best].tolist() for table in (products, units, probabilities, values))
        return list(map(Selection, map(tuple, rectangles.tolist()), *fields, strict=True))

    def evaluate_uncut(self) -> list[Selection]:
        """Return the whole piece as each product. The value is 0 where it is not eligible."""
        bounds = np.array([(0.0, self.extents[0], 0.0, self.extents[1])])
        products = np.arange(len(self.prices))[None]
        units = self.compute_units(*map(self.get_sold_sizes, AXES))
        units = units * self.find_eligible_products(bounds, products)[0]
        probabilities = self.compute_probabilities(bounds, products)[0]
        values = units * self.prices * compute_discount(probabilities, self.cutting_list)
        rectangle = tuple(bounds[0].tolist())
        return [
            Selection(rectangle, index, *fields)
            for index, fields in enumerate(np.column_stack([units, probabilities, values]).tolist())
        ]

    def select_uncut(self) -> Selection:
        """Return the best product for the whole piece. Its value is 0 if there is none."""
        return max(self.evaluate_uncut(), key=lambda selection: selection.value)

    def _fit_to_face(self, rectangles: np.ndarray, sampler: GradeSampler) -> np.ndarray:
        rectangles = rectangles.copy()
        for axis, column in zip(AXES, (codes.WIDTH, codes.BOTTOM), strict=True):
            if axis not in self._cut_axes:
                rectangles[:, 2 * axis + 1] = sampler.piece[column]
        return rectangles

    def _compare_grades(self, face_grades: np.ndarray, products: np.ndarray) -> np.ndarray:
        """Return whether the (faces, ...) `face_grades` meet those of the (..., M) `products`."""
        plan = self._rules.faces
        piece_grades = plan.combine_grades(face_grades) if plan else face_grades.max(axis=0)
        is_met = piece_grades[..., None] <= self._required_grades[0, products]
        if plan:
            for grades, required in zip(face_grades, self._required_grades[1:], strict=True):
                is_met &= grades[..., None] <= required[products]
        return is_met


def compute_discount(probabilities: np.ndarray | float, cutting_list: CuttingList) -> np.ndarray:
    """Return the fraction of its price that a section is worth, by its `probabilities`."""
    return np.maximum(1 - cutting_list.file.overgrading_factor * (1 - probabilities), 0)
