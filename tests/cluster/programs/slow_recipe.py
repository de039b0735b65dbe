"""A recipe of recipes.py as a worker that takes its time: slow_recipe.py RECIPE [SECONDS]

It sleeps in each task, and after each update and each on_eval, so that the chaos tool's faults fall
into all three, and a restarted worker finds a run to join.
"""

import sys
import time

from recipes import RECIPES, train_on_pawl


def slowed(function, seconds):
    def slow(*arguments):
        result = function(*arguments)
        time.sleep(seconds)
        return result

    return slow


if __name__ == "__main__":
    _, name, *rest = sys.argv
    recipe = RECIPES[name]()
    for method in "backward", "update", "on_eval":
        setattr(recipe, method, slowed(getattr(recipe, method), float(rest[0]) if rest else 0.1))
    train_on_pawl(recipe)
