"""What one call of a model costs: multiply-adds, peak live memory and ops, counted from shapes."""

from pytest_edgeconform.formats.cost.count import cost_of, cost_of_graph, costs_by_method
from pytest_edgeconform.formats.cost.figures import FIGURES, Cost

__all__ = ["FIGURES", "Cost", "cost_of", "cost_of_graph", "costs_by_method"]
