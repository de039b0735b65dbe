"""The Hugging Face Trainer, on Pawl. docs/trainer.md says where it differs from the stock one."""

from pawl.transformers._callbacks import Reporter
from pawl.transformers._trainer import Trainer

__all__ = ["Reporter", "Trainer"]
