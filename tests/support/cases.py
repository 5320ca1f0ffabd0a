"""The zoo's and the catalogue's cases as test parameters."""

import pytest


def parameters(cases):
    return [
        pytest.param(case, id=case.name, marks=[] if case.quick else [pytest.mark.full])
        for case in cases
    ]
