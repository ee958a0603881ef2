"""The fuzzing targets by name. Each writes valid files to an empty directory, and returns their seeds."""

from tests.fuzzing import datasets, models, state

TARGETS = {
    "model": models.create_model_seeds,
    "vec": datasets.create_vec_seeds,
    "lists": datasets.create_list_seeds,
    "annotations": datasets.create_annotation_seeds,
    "checkpoint": state.create_checkpoint_seeds,
    "journal": state.create_journal_seeds,
    "skin": state.create_skin_seeds,
    "table": state.create_table_seeds,
}
