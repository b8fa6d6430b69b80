"""Random logs whose returns are known, and the ways in which people might store them."""

import json

import h5py
import numpy as np
import pandas as pd

# Each set of columns is enough to tell the episodes apart.
MARKS = [
    ("episode", "step"),
    ("episode", "step", "done"),
    ("episode", "global_step", "terminated"),
    ("episode",),
    ("episode", "done"),
    ("step",),
    ("step", "done"),
    ("step", "terminated"),
    ("global_step", "done"),
    ("done",),
    ("terminated", "truncated"),
    ("episode_start",),
]
SHARD_NAMES = ["part-{}", "episode_{}", "traj{}", "{}/part-0", "shard_{}", "run/ep-{}", "day={}/data"]
FORMATS = ["parquet", "csv", "tsv", "jsonl", "json", "feather", "npz", "h5"]


def random_log(rng):
    """A table whose column `truth` holds the returns at gamma 0.5, from a loop."""
    rows, environments = [], rng.choice([1, 1, 3])
    for env in range(environments):
        clock = 0
        for _ in range(rng.integers(2, 6)):
            rewards, terminated, episode = (
                rng.integers(1, 99, rng.integers(2, 7)),
                rng.random() < 0.6,
                len(rows),
            )
            for step, reward in enumerate(rewards):
                done = step == len(rewards) - 1
                rows.append(
                    {"env_id": env, "episode": episode, "step": step, "global_step": clock + step}
                    | {"done": done, "terminated": done and terminated, "truncated": done and not terminated}
                    | {"episode_start": step == 0, "reward": float(reward)}
                    | {"truth": sum(later * 0.5**k for k, later in enumerate(rewards[step:]))}
                )
            clock += len(rewards)
    table, marks = pd.DataFrame(rows), MARKS[rng.integers(len(MARKS))]
    if environments > 1 and marks != ("episode",):
        table = table.sort_values("global_step", kind="stable", ignore_index=True)
    return table[[*["env_id"] * int(environments > 1), *marks, "reward", "truth"]]


def has_order(table):
    return "episode" in table and bool({"step", "global_step"} & {*table})


def save(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    table, suffix = table.reset_index(drop=True), path.suffix[1:]
    if suffix in ("csv", "tsv"):
        table.to_csv(path, sep="\t" if suffix == "tsv" else ",", index=False)
    elif suffix in ("jsonl", "json"):
        records = table.to_dict("records")
        path.write_text("\n".join(map(json.dumps, records)) if suffix == "jsonl" else json.dumps(records))
    elif suffix == "npz":
        np.savez(path, **table)
    elif suffix == "h5":
        with h5py.File(path, "w") as file:
            file.update(table)
    else:
        getattr(table, f"to_{suffix}")(path)
    return path


def save_in_shards(table, folder, rng, suffix):
    """Cut anywhere, under any names."""
    name, cuts = (
        rng.choice(SHARD_NAMES),
        rng.choice(np.arange(1, len(table)), rng.integers(1, 4), replace=False),
    )
    for number, rows in enumerate(np.split(np.arange(len(table)), np.sort(cuts))):
        save(table.iloc[rows], folder / f"{name.format(number)}.{suffix}")
    return folder


def save_episodes(table, folder, rng, suffix):
    """A file for each episode of the first environment, with its name in place of an id."""
    table = table[table["env_id"] == 0].drop(columns="env_id") if "env_id" in table else table
    ends = (table["truth"] == table["reward"]).to_numpy()
    dropped = ["episode", *(name for name in ("truncated", "done", "step") if rng.random() < 0.3)]
    for number, episode in table.drop(columns=dropped, errors="ignore").groupby(np.cumsum(ends) - ends):
        save(episode, folder / f"episode_{number}.{suffix}")
    return folder
