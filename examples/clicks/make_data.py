"""Makes up a log of ads and clicks for job.toml, in data/ beside this file. It needs pyarrow.

make_data.py [DAY ...] writes those days of June, by default 1 to 6, and a test set.
Users and sites each lean to some kinds of ad, which a linear model cannot learn and deepfm can.
"""

import math
import random
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

KINDS = 4
SAMPLES_IN_A_DAY = 50_000
TEST_SAMPLES = 20_000

rng = random.Random(0)


def make_things(count: int) -> list[tuple[str, float, int]]:
    """Each has a name, an appeal of its own, and a kind."""
    return [
        (f"{rng.getrandbits(48):012x}", rng.gauss(0, 0.4), rng.randrange(KINDS))
        for _ in range(count)
    ]


def pick(things: list[tuple[str, float, int]]) -> tuple[str, float, int]:
    """A few are common, and most are rare."""
    return things[int(len(things) ** rng.random()) - 1]


USERS, SITES, ADS = make_things(20_000), make_things(300), make_things(1_000)


def make_sample() -> dict[str, object]:
    user, site, ad = pick(USERS), pick(SITES), pick(ADS)
    position, price = rng.randint(1, 8), round(rng.uniform(1, 200), 2)
    logit = user[1] + site[1] + ad[1] - 0.15 * position - 0.004 * price - 1.5
    logit += 2 * (user[2] == ad[2]) + 2 * (site[2] == ad[2])
    return {
        "user": user[0],
        "site": site[0],
        "ad": ad[0],
        "position": position,
        "price": price if rng.random() > 0.05 else None,
        "clicked": rng.random() < 1 / (1 + math.exp(-logit)),
    }


def write(path: Path, seed: int, samples: int) -> None:
    """Under a name that Pawl skips, until it is whole."""
    rng.seed(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("_" + path.name)
    pq.write_table(pa.Table.from_pylist([make_sample() for _ in range(samples)]), draft)
    draft.rename(path)
    print(f"wrote {samples} samples to {path}")


def main() -> None:
    folder = Path(__file__).parent / "data"
    write(folder / "test.parquet", 100, TEST_SAMPLES)
    for day in map(int, sys.argv[1:]) if sys.argv[1:] else range(1, 7):
        write(folder / f"clicks/dt=2024-06-{day:02}/part-0.parquet", day, SAMPLES_IN_A_DAY)


if __name__ == "__main__":
    main()
