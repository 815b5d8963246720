"""Fixtures that several files share."""

import pytest

from gemmloom._ops.grouped import GROUPED_LINEAR, MOE
from gemmloom._ops.product import PRODUCT


class _Counted:
    def __init__(self, op, names):
        self.name, self.native, self.check, self.names = op.name, op.native, op.native.check, names

    def run(self, *arguments):
        results = self.native.run(*arguments)
        if results is not None and results[0].numel():
            self.names.append(self.name)
        return results


@pytest.fixture
def calls(monkeypatch):
    """Makes the CPU count as a tuned chip, and lists the products that gemmloom runs."""
    monkeypatch.setenv("GEMMLOOM_EMULATE", "1")
    names = []
    for op in (PRODUCT, GROUPED_LINEAR, MOE):
        monkeypatch.setattr(op, "native", _Counted(op, names))
    return names
