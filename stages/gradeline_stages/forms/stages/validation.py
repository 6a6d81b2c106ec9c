"""The validation stage: the field rules of a page, and the sums within that page."""

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result
from gradeline_stages.forms.resources import FormStage
from gradeline_stages.forms.template.template import Template
from gradeline_stages.forms.validation.rules import apply_rules
from gradeline_stages.forms.validation.sum_posterior import Equation
from gradeline_stages.forms.validation.sums import apply_sums

ACROSS_PAGES = 0  # as a page number, selects the sums whose fields are on several pages


class FieldValidationStage(FormStage):
    """Apply the rules and sums to `piece.result.fields`, and set the page's status."""

    needs = ("fields",)
    gives = ("verdict",)

    def __call__(self, piece: Piece) -> None:
        result = piece.result
        assert result.template and result.template_page
        template = self.resources.templates[result.template]
        readings = result.fields or {}
        for field in template.get_page_fields(result.template_page):
            apply_rules(readings[field.name], field, result.threshold)
        apply_page_sums(result, template, result.template_page)
        result.update_form_status()


def get_page_equations(template: Template, page_number: int) -> list[Equation]:
    """Return the sums of `template` within page `page_number` (from 1), or `ACROSS_PAGES`."""
    page_numbers = {field.name: field.page for field in template.fields}

    def get_page_number(equation: Equation) -> int:
        used_pages = {page_numbers[name] for name in equation.signs}
        return used_pages.pop() if len(used_pages) == 1 else ACROSS_PAGES

    equations = (Equation.parse(text, page_numbers) for text in template.sums)
    return [equation for equation in equations if get_page_number(equation) == page_number]


def apply_page_sums(result: Result, template: Template, page_number: int) -> None:
    """Apply the sums that `get_page_equations` selects to the fields of `result`, in place."""
    if template.sums and result.fields:
        rules = {field.name: field for field in template.fields}
        apply_sums(
            get_page_equations(template, page_number), result.fields, rules, result.threshold
        )
