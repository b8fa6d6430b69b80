"""Random tensors for any function of `returnscan.torch`."""

import numpy as np
import torch

from problems import ESTIMATORS, HELPERS, helper_problem, problem

SCANS = [*ESTIMATORS, "linear_scan"]


def arguments_for(name, shape, atoms=5, seed=0, **options):
    """Keyword arguments, in which every array is a tensor."""
    rng = np.random.default_rng(seed)
    x, probs = rng.standard_normal((*shape, atoms)), rng.dirichlet(np.ones(atoms), shape)
    support = np.sort(rng.standard_normal(atoms))
    if name == "autoreset_mask":
        return {"done": torch.tensor(x[..., 0] > 0), "previous_done": torch.tensor(x[0, ..., 1] > 0)}
    if name == "categorical_projection":
        arguments = {"atoms": x, "probs": probs, "support": support}
    elif name == "categorical_td_loss":
        returns, discounts, weights = rng.random((3, *shape))
        arguments = {"logits": x, "next_probs": probs, "returns": returns, "support": support}
        arguments |= {"discounts": np.where(discounts < 0.3, 0, discounts), "weights": weights}
    else:
        made = (
            helper_problem(name, shape, seed=seed)
            if name in HELPERS
            else problem(name, shape, seed=seed, **options)
        )
        return {key: torch.tensor(x) if isinstance(x, np.ndarray) else x for key, x in made.items()}
    return {key: torch.tensor(x, dtype=torch.float32) for key, x in arguments.items()}
