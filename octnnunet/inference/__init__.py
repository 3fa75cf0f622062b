"""Trained models, and segmenting scans with them."""

from octnnunet.inference.models.export import export_model
from octnnunet.inference.outputs.batch import predict
from octnnunet.inference.segmenting.predictor import Predictor

__all__ = ["Predictor", "export_model", "predict"]
