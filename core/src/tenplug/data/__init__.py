"""Datasets, and iterating over them in batches."""

from tenplug.data._collate import default_collate
from tenplug.data._datasets import Dataset, Subset, TensorDataset
from tenplug.data._loader import DataLoader

__all__ = ["DataLoader", "Dataset", "Subset", "TensorDataset", "default_collate"]
