"""A trained policy outside training: as a Python object, or as an ONNX file."""

from rlkit.deploy.onnx import OPSET, export_onnx
from rlkit.deploy.policy import Policy

__all__ = ["OPSET", "Policy", "export_onnx"]
