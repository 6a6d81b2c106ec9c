"""Derive the value and confidence of each mark field from the classes of its cells."""

import numpy as np

from gradeline_stages.characters.hypotheses import UNKNOWN
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.forms.extraction.handwriting import FIELD_HIDDEN
from gradeline_stages.forms.extraction.mark_context import (
    compute_context_features,
    find_inked_cells,
)
from gradeline_stages.forms.extraction.mark_features import (
    HAS_INK_COLUMN,
    IS_VISIBLE_COLUMN,
    PEAK_DARKNESS_COLUMN,
)
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.models.mark_model import Appearance, MarkClass, load_shipped_mark_model

UNCLEAR_MARK = "a faint, small or stray mark"
SCRIBBLED_BOX = "a box is scribbled on"
_TRAINING_OPTION_COUNT = 3  # the mean of the simulated questions
# Corrections and stray ink, per question.
_TRAINING_CORRECTION_RATE = 1 / 9
_MIN_CORRECTION_RATE = 1 / 30
_PRIOR_QUESTION_COUNT = 10  # weight of the minimum rate in a page's estimate
_MAX_REVIEW_CONFIDENCE = 0.5  # of a field that has a review reason
# Peak darkness of the mark that replaces a cancelled one, over that of the cancelled one.
_MIN_REPLACEMENT_DARKNESS_RATIO = 0.5
_MAX_CONTEXT_GAIN = 3  # factor by which context may raise the probability that a cell has ink
_MIN_MARK_DARKNESS = 0.06  # peak
_MAX_ERASURE_DARKNESS_RATIO = 0.25  # to the answer of its question


def read_marks(
    fields: list[FormField], field_features: list[np.ndarray], threshold: float
) -> list[FieldReading]:
    """Read all mark fields of one page.

    Parameters
    ----------
    fields : list of FormField
        Fields whose type is in `MARK_TYPES`.
    field_features : list of (cells, columns) ndarray
        For each field, its rows from `MarkFeatureExtractor`.
    threshold : float
        Minimum confidence for the status `ok`.

    Returns
    -------
    list of FieldReading
        In the order of `fields`.
    """
    if not fields:
        return []
    field_questions = [
        rows[field.questions] for field, rows in zip(fields, field_features, strict=True)
    ]
    questions = [question for questions in field_questions for question in questions]
    question_ids = np.repeat(np.arange(len(questions)), [len(question) for question in questions])
    is_selected, confidences, is_unclear, is_scribbled = _classify_cells(
        np.vstack(questions), question_ids
    )
    readings = []
    end = 0
    for field, features in zip(fields, field_questions, strict=True):
        question_count, option_count, _ = features.shape
        cells = slice(end, end := end + question_count * option_count)
        selected = [
            [option for option, is_marked in enumerate(question) if is_marked]
            for question in is_selected[cells].reshape(question_count, -1).tolist()
        ]
        value, value_reason = _format_value(field, selected)
        conditions = {
            FIELD_HIDDEN: not features[..., IS_VISIBLE_COLUMN].all(),
            UNCLEAR_MARK: is_unclear[cells].any(),
            SCRIBBLED_BOX: is_scribbled[cells].any(),
            value_reason: bool(value_reason),
        }
        reasons = [reason for reason, is_met in conditions.items() if is_met]
        confidence = min(float(confidences[cells].prod()), _MAX_REVIEW_CONFIDENCE if reasons else 1)
        is_accepted = confidence >= threshold and not reasons
        readings.append(FieldReading(value, confidence, "ok" if is_accepted else "review", reasons))
    return readings


def _classify_cells(features: np.ndarray, question_ids: np.ndarray) -> tuple[np.ndarray, ...]:
    """Classify all cells of a page, given their (N, columns) `features` and (N,) `question_ids`.

    A cancelled option counts as unselected only if a mark of similar darkness replaces it. An
    erasure counts as unselected if it is far paler than the answer.

    Returns
    -------
    is_selected : (N,) ndarray of bool
    confidences : (N,) ndarray
        Probability that `is_selected` is what the writer meant.
    is_unclear, is_scribbled : (N,) ndarray of bool
        Whether the cell needs review at any tolerated error.
    """
    probabilities = np.zeros((len(features), len(MarkClass)))
    probabilities[:, MarkClass.EMPTY] = 1
    inked = find_inked_cells(features)
    probabilities[inked] = load_shipped_mark_model().predict_classes(
        compute_context_features(features[inked], question_ids[inked])
    )
    probabilities = _adjust_priors(_limit_to_evidence(probabilities, features), question_ids)
    classes = probabilities.argmax(axis=1)
    is_selected = classes == MarkClass.MARKED
    darkness = features[:, PEAK_DARKNESS_COLUMN]
    answer_darkness = np.zeros(question_ids[-1] + 1)
    np.maximum.at(answer_darkness, question_ids[is_selected], darkness[is_selected])
    is_answered = np.isin(question_ids, question_ids[is_selected])
    is_replaced = is_answered & (
        answer_darkness[question_ids] >= _MIN_REPLACEMENT_DARKNESS_RATIO * darkness
    )
    is_erased = (classes == MarkClass.EMPTY) & (
        darkness < _MAX_ERASURE_DARKNESS_RATIO * answer_darkness[question_ids]
    )
    erasure = is_erased * features[:, [Appearance.ERASURE, Appearance.FILL]].sum(axis=1)
    empty, marked, cancelled, unclear = probabilities.T
    confidences = np.where(is_selected, marked, empty + cancelled * is_replaced + unclear * erasure)
    has_unread_ink = (classes == MarkClass.EMPTY) & (features[:, HAS_INK_COLUMN] > 0) & ~is_answered
    is_unclear = (classes == MarkClass.UNCLEAR) | has_unread_ink
    return is_selected, confidences, is_unclear, (classes == MarkClass.CANCELLED) & ~is_replaced


def _limit_to_evidence(probabilities: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return (N, classes) `probabilities` in which no cell is marked without visible ink.

    The context network extrapolates on pages unlike its training data, so its output is bounded by
    the `features` of the cell itself.
    """
    limited = probabilities.copy()
    ink_probability = np.maximum(1 - probabilities[:, MarkClass.EMPTY], 1e-12)
    max_ink_probability = _MAX_CONTEXT_GAIN * (1 - features[:, Appearance.NOTHING])
    limited[:, 1:] *= np.minimum(max_ink_probability / ink_probability, 1)[:, None]
    limited[:, MarkClass.EMPTY] = np.maximum(1 - limited[:, 1:].sum(axis=1), 0)
    is_too_pale = features[:, PEAK_DARKNESS_COLUMN] < _MIN_MARK_DARKNESS
    limited[is_too_pale, MarkClass.UNCLEAR] += limited[is_too_pale, MarkClass.MARKED]
    limited[is_too_pale, MarkClass.MARKED] = 0
    return limited


def _adjust_priors(probabilities: np.ndarray, question_ids: np.ndarray) -> np.ndarray:
    """Return (N, classes) `probabilities` under this page's priors, by Bayes' rule.

    Answers are spread over all options of a question, and writers differ in how often they correct.
    """
    option_counts = np.bincount(question_ids)
    correction_classes = [MarkClass.CANCELLED, MarkClass.UNCLEAR]
    correction_rate = (
        probabilities[:, correction_classes].sum() + _PRIOR_QUESTION_COUNT * _MIN_CORRECTION_RATE
    ) / (len(option_counts) + _PRIOR_QUESTION_COUNT)
    ratios = np.ones_like(probabilities)
    ratios[:, MarkClass.EMPTY] = np.maximum(option_counts[question_ids] / _TRAINING_OPTION_COUNT, 1)
    ratios[:, correction_classes] = (
        max(correction_rate, _MIN_CORRECTION_RATE) / _TRAINING_CORRECTION_RATE
    )
    adjusted = probabilities * ratios
    return adjusted / adjusted.sum(axis=1, keepdims=True)


def _format_value(field: FormField, selected: list[list[int]]) -> tuple[str, str]:
    """Return the value for each question's `selected` options, and any review reason."""
    labels = field.option_labels
    if field.type != "bubbles":
        is_too_many = field.type == "choose_one" and len(selected[0]) > 1
        return ",".join(
            labels[index] for index in selected[0]
        ), "more than one is marked" * is_too_many
    axis_name = field.answers.removesuffix("s")
    answered_indices = [index for index, options in enumerate(selected) if options]
    answered_span = (
        selected[answered_indices[0] : answered_indices[-1] + 1] if answered_indices else []
    )
    value = "".join(
        labels[options[0]] if len(options) == 1 else UNKNOWN for options in answered_span
    )
    if any(len(options) > 1 for options in answered_span):
        return value, f"a {axis_name} has more than one mark"
    return value, f"an empty {axis_name} between marked ones" * (not all(answered_span))
