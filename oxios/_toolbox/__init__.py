"""A token's tools as a model sees them: JSON schemas, JSON arguments, and results as text.

All of it comes from the descriptors, so a new rpc needs no code here.
"""

from oxios._toolbox.boxes import AsyncToolbox, Pending, Toolbox
from oxios._toolbox.results import Image, Result
from oxios._toolbox.short import CORE, core
from oxios._toolbox.tools import Tool

__all__ = ["CORE", "AsyncToolbox", "Image", "Pending", "Result", "Tool", "Toolbox", "core"]
