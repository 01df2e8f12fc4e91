"""A trained policy outside training: as a Python object, or as an ONNX file."""

from rlkit.deploy.game_policy import GamePolicy
from rlkit.deploy.onnx import OPSET, export_onnx
from rlkit.deploy.policy import Policy
from rlkit.deploy.table_policy import TablePolicy

__all__ = ["OPSET", "GamePolicy", "Policy", "TablePolicy", "export_onnx"]
