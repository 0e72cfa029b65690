"""The location of the stored rpart trees, and `min_leaf` for each dataset."""

from pathlib import Path

RPART_TREES_PATH = Path(__file__).with_suffix(".json")
RPART_MIN_LEAF = {
    "birth": 10,
    "heart": 15,
    "credit": 25,
    "german": 25,
    "cow": 25,
    "sick": 25,
    "adult": 1000,
}
