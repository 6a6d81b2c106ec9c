"""The kernel cache follows a change in any file that a kernel is compiled from."""

import subprocess
import sys

import pytest

DECORATOR = "from gradeline_stages.kernels.compile import kernel\n@kernel\n"
PROGRAM = """
from gradeline_stages.kernels.compile import is_missing_from_cache
from package.caller import get_double
print(is_missing_from_cache(get_double), get_double())
"""


@pytest.mark.slow
def test_a_cached_kernel_is_compiled_again_after_an_indirect_import_changes(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "callee.py").write_text(
        f"from package.constants import VALUE\n{DECORATOR}def get_value(): return VALUE"
    )
    (package / "caller.py").write_text(
        f"from package.callee import get_value\n{DECORATOR}def get_double(): return 2 * get_value()"
    )

    def run_with_value(value):
        (package / "constants.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-B", "-c", PROGRAM]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    assert list(map(run_with_value, (1, 1, 2))) == ["True 2", "False 2", "True 4"]
