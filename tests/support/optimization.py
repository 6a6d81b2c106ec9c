"""Cutting lists from text, and plans for generated pieces."""

import tomllib

from gradeline_stages.core.schema import validate_table
from gradeline_stages.optimization.cutting_list import CuttingList
from gradeline_stages.optimization.planner import Planner
from gradeline_stages.optimization.schema import CuttingListFile
from support.grading import grade_defects, parse_rules_text

RULES_TEXT = """
grades = ["A", "B", "C"]
allowed = ["resin"]
groups = { open = ["hole"] }

[[rule]]
classes = ["knot"]
max_size = { A = 10, B = "10% of width + 15" }
max_count = { A = 1, B = 3 }

[[rule]]
classes = ["open"]
max_size = { A = "none", B = 8 }

[[rule]]
classes = ["crack"]
measure = "along"
max_sum = { A = "10% of length", B = "30% of length" }

[[rule]]
classes = ["knot"]
end_zone = 15
max_size = { A = 5 }

[[rule]]
classes = ["crack"]
edge_zone = 10
max_count = { A = 0, B = 1 }

[[rule]]
classes = ["edge_defect"]
measure = "depth"
max_size = { A = 12, B = 25 }

[[rule]]
classes = ["patch"]
max_count = { A = 2, B = 3 }
max_size = { A = 20 }
"""
RULES = parse_rules_text(RULES_TEXT)


def create_cutting_list(table, rules=RULES):
    """Return the cutting list of `table`, which is a dict or TOML text."""
    table = tomllib.loads(table) if isinstance(table, str) else table
    return CuttingList(validate_table(CuttingListFile, table, "list.toml"), rules, "list.toml")


def plan_defects(table, *defects, rules=RULES, **fields):
    result = grade_defects(rules, *defects, **fields)
    Planner(create_cutting_list(table, rules)).set_plan(result)
    return result.plan
