import pytest

from gradeline_stages.forms.template.field_matching import match_fields
from gradeline_stages.forms.template.fields import FormField


def create_fields(tops, page=1):
    return {
        name: FormField(name=name, type="digits", page=page, box=(500, top, 200, 100))
        for name, top in tops.items()
    }


@pytest.mark.parametrize(
    ("new_fields", "expected_names"),
    [
        pytest.param(create_fields({"a": 900, "b": 20}), ["a"], id="moved off an overlapping one"),
        pytest.param(create_fields({"c": 5, "b": 20}), ["c"], id="renamed"),
        pytest.param(create_fields({"b": 20}), [], id="removed from under an overlapping one"),
        pytest.param(create_fields({"c": 0}, page=2), [], id="another on another page"),
        pytest.param(create_fields({"a": 900, "c": 0}), ["a", "c"], id="moved and replaced"),
    ],
)
def test_a_field_is_matched_by_name_and_position(new_fields, expected_names):
    assert match_fields(create_fields({"a": 0, "b": 20}), new_fields)["a"] == expected_names
