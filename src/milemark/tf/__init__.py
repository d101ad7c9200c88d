"""TensorFlow: episodes as a tf.data pipeline, and exports. Only what needs it imports it."""

from milemark.tf.episodes import dataset

__all__ = ["dataset"]
