"""Whether a program fits a board: its RAM, its flash and its operators. No board is needed."""

from harness.size._application import Application, Usage, library_name
from harness.size._budgets import BudgetMissed, BudgetNotCheckedWarning, Budgets
from harness.size._measure import CodeNotCounted, measure_size
from harness.size._size import BudgetResult, FlashUse, Peak, PoolUse, Size

__all__ = [
    "Application",
    "BudgetMissed",
    "BudgetNotCheckedWarning",
    "BudgetResult",
    "Budgets",
    "CodeNotCounted",
    "FlashUse",
    "Peak",
    "PoolUse",
    "Size",
    "Usage",
    "library_name",
    "measure_size",
]
