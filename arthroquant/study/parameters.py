"""How a batch is run. None of this changes a result."""

from dataclasses import dataclass

from arthroquant.parameters import Parameters, parameter


@dataclass(frozen=True, kw_only=True)
class BatchOptions(Parameters):
    workers: int = parameter(0, "Cases at a time; 0 is one per core, as far as memory allows.", limits=(0, 1024))
    time_limit_s: float = parameter(900.0, "A case that takes longer is stopped.", unit="s", limits=(0.1, 1e6))
    scheduler: str = parameter("", "The address of a Dask scheduler, to run the cases on its cluster.")
    redo: bool = parameter(False, "Score a study again with another atlas, model, release or parameters.")
