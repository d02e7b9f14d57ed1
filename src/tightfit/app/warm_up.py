"""`tightfit warm-up`."""

import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from typing import Annotated

import typer

from tightfit.app import console


def warm_up(
    models: Annotated[
        list[str] | None, typer.Argument(help="Only these, such as SVC. By default, everything.")
    ] = None,
) -> None:
    """Compile the solvers now, so that no first fit has to. For container images and servers."""
    from tightfit.app.workloads import cache_folder, families, run
    from tightfit.core.threads import thread_count

    groups, folder, start = families(models or []), cache_folder(), time.monotonic()
    if not os.access(folder, os.W_OK):
        raise ValueError(f"Cannot write in {str(folder)!r}. Set NUMBA_CACHE_DIR to another folder.")
    compiled = 0
    # Numba compiles one function at a time in a process.
    pool = ProcessPoolExecutor(min(thread_count(None), len(groups)), get_context("spawn"))
    try:
        with console.progress_bar() as update:
            update(0, len(groups), "compiling")
            jobs = {pool.submit(run, names): family for family, names in groups.items()}
            for done, job in enumerate(as_completed(jobs), 1):
                compiled += job.result()
                update(done, len(groups), f"compiled {jobs[job]}")
    finally:
        pool.shutdown(cancel_futures=True)
    seconds = time.monotonic() - start
    console.show(
        f"Compiled {compiled:,} functions in {seconds:.0f} s. They are kept under {folder}."
    )
