"""Makes up a log of ads and clicks for job.toml, in the folder given or in data/ beside this file.

Users and sites each lean to some kinds of ad, which a linear model cannot learn and deepfm can.
"""

import csv
import gzip
import math
import random
import sys
from pathlib import Path

KINDS = 4
FILES = {"train-0": 50_000, "train-1": 50_000, "train-2": 50_000, "test": 20_000}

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


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "data"
    folder.mkdir(parents=True, exist_ok=True)
    users, sites, ads = make_things(20_000), make_things(300), make_things(1_000)
    for name, count in FILES.items():
        with gzip.open(folder / f"{name}.csv.gz", "wt", compresslevel=1, newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["user", "site", "ad", "position", "price", "clicked"])
            for _ in range(count):
                user, site, ad = pick(users), pick(sites), pick(ads)
                position, price = rng.randint(1, 8), round(rng.uniform(1, 200), 2)
                logit = user[1] + site[1] + ad[1] - 0.15 * position - 0.004 * price - 1.5
                logit += 2 * (user[2] == ad[2]) + 2 * (site[2] == ad[2])
                clicked = int(rng.random() < 1 / (1 + math.exp(-logit)))
                shown_price = price if rng.random() > 0.05 else ""
                writer.writerow([user[0], site[0], ad[0], position, shown_price, clicked])
    print(f"wrote {sum(FILES.values())} samples to {folder}")


if __name__ == "__main__":
    main()
