"""From a tested program to an application, and the verdict on firmware that runs its vectors."""

from harness.export._captures import judge_outputs
from harness.export._export import Exported, export, run_exported
from harness.export._folder import ExportFolder, is_exported

__all__ = ["ExportFolder", "Exported", "export", "is_exported", "judge_outputs", "run_exported"]
