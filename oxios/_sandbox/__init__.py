"""Sandboxes, processes and their files as objects, over the stubs.

Each is written once, for asyncio. `blocking` runs that same code on the blocking stubs.
"""

from oxios._sandbox.blocking import Files, Process, Sandbox, Watch
from oxios._sandbox.cells import Cell
from oxios._sandbox.files import AsyncFiles, AsyncWatch
from oxios._sandbox.process import AsyncProcess
from oxios._sandbox.results import Change, CommandFailed, Entry, Output, Progress, Result, Transfer
from oxios._sandbox.sandbox import AsyncSandbox

__all__ = [
    "AsyncFiles",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncWatch",
    "Cell",
    "Change",
    "CommandFailed",
    "Entry",
    "Files",
    "Output",
    "Process",
    "Progress",
    "Result",
    "Sandbox",
    "Transfer",
    "Watch",
]
