"""Changes that spoil a call to `gae` on [4, 4], each with its error and a pattern for the message."""

import jax.numpy as jnp
import numpy as np

ONES = np.ones((4, 4), np.float32)
BAD_INPUT = [
    ({"terminated": np.zeros(4)}, ValueError, r"terminated has shape \(4,\).*Pass shape \(4, 4\)"),
    ({"mask": np.ones((1, 4))}, ValueError, "mask has shape.*any axis but time"),
    ({"truncated": True}, ValueError, "truncated has shape"),
    ({"gamma": np.full(4, 0.5)}, ValueError, r"gamma has shape \(4,\).*a number"),
    ({"next_values": ONES[:, :1]}, ValueError, "next_values has shape"),
    ({"values": np.ones((5, 4))}, ValueError, "values has shape.*since next_values is given"),
    ({"next_values": None}, ValueError, r"with last_value.*T\+1 values.*or values and next_values"),
    ({"next_values": None, "mask": ONES}, ValueError, "Do not make next_values by shifting"),
    ({"last_value": 0}, ValueError, "last_value and next_values both"),
    ({"next_values": None, "last_value": 0}, ValueError, "A truncated step needs.*next_values.*mask"),
    (
        {"next_values": None, "last_value": 0, "values": np.ones((5, 4))},
        ValueError,
        "since last_value is given",
    ),
    ({"next_values": None, "last_value": ONES, "mask": ONES}, ValueError, r"last_value has.*of shape \(4,\)"),
    ({"segment_ids": np.arange(4)}, ValueError, r"segment_ids has shape \(4,\)"),
    ({"segment_ids": ONES}, TypeError, "segment_ids must hold integers, got float32"),
    ({"segment_ids": ONES > 0}, TypeError, "segment_ids must hold integers, got"),
    ({"next_values": None, "values": np.ones((5, 4))}, ValueError, "next_values.*mask"),
    ({"rewards": 1.0}, ValueError, "rewards is a single number"),
    ({"rewards": [[1.0], [1.0, 2.0]]}, ValueError, "rewards is ragged"),
    ({"axis": 2}, ValueError, "axis=2.*use -2 to 1"),
    ({"method": "fast"}, ValueError, "method must be one of 'auto'.*'fast'"),
    ({"horizon": 0}, ValueError, "horizon must be 1 or more"),
    ({"gamma": 1.01}, ValueError, r"gamma must lie in \[-1, 1\], got 1.01"),
    ({"gamma": float("nan")}, ValueError, "gamma must lie"),
    ({"gamma": jnp.full((4, 4), -2.0)}, ValueError, "gamma must lie"),
    ({"lam": [[np.nan, -0.1, 0, 0]]}, ValueError, r"lam must lie in \[0, 1\], got -0.1"),
    ({"time_axis_name": "time"}, ValueError, "time_axis_name='time'.*shard_map"),
    ({"gamma": None}, TypeError, "gamma must be an array"),
    ({"gamma": "0.9"}, TypeError, "gamma must be an array"),
    ({"rewards": ONES * 1j}, TypeError, "rewards must hold real numbers"),
    ({"rewards": np.ma.array(ONES)}, TypeError, "rewards is a NumPy masked array"),
    ({"axis": 0.0}, TypeError, "axis must be an integer"),
    ({"horizon": True}, TypeError, "horizon must be an integer"),
    ({"dones": ONES}, TypeError, "dones"),
]
