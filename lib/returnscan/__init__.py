"""Returns and advantages for reinforcement learning as one associative scan."""

from returnscan.backend.computation import METHODS
from returnscan.estimators.accumulations import accumulated_return, eligibility_trace
from returnscan.estimators.advantages import Advantages, gae, vtrace
from returnscan.estimators.distributional import CategoricalLoss, categorical_projection, categorical_td_loss
from returnscan.estimators.n_step import Window, n_step_return, n_step_window
from returnscan.estimators.off_policy import off_policy_return, retrace
from returnscan.estimators.returns import discounted_return, lambda_return
from returnscan.estimators.scans import linear_scan, segmented_scan
from returnscan.loops.affine import affine_scan

__all__ = [
    "METHODS",
    "Advantages",
    "CategoricalLoss",
    "Window",
    "accumulated_return",
    "affine_scan",
    "categorical_projection",
    "categorical_td_loss",
    "discounted_return",
    "eligibility_trace",
    "gae",
    "lambda_return",
    "linear_scan",
    "n_step_return",
    "n_step_window",
    "off_policy_return",
    "retrace",
    "segmented_scan",
    "vtrace",
]
