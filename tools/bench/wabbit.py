"""One pass of Vowpal Wabbit's logistic regression: wabbit.py DATA [OPTION ...]"""

import json
import sys

import pylibvw

if __name__ == "__main__":
    options = ["--quiet", "--loss_function=logistic", "--bit_precision=22", "--learning_rate=0.1"]
    # Its own driver reads the file, on a second thread.
    workspace = pylibvw.vw([*options, "--data", *sys.argv[1:]])
    workspace.run_parser()
    print(json.dumps({"loss": workspace.get_sum_loss() / workspace.get_weighted_examples()}))
    workspace.finish()
