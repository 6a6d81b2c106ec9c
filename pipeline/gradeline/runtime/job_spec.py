"""A job, serialized for a host that shares no files with this one."""

import functools
from dataclasses import replace
from pathlib import Path

import msgspec

from gradeline.jobs.job import Job
from gradeline.jobs.stages import ChainSpec, StageSpec


class JobSpec(msgspec.Struct, tag=True):
    """A job with all its stages in one process."""

    chain: ChainSpec
    hang_timeout_s: float | None
    stage_code: dict[str, bytes]  # contents of the custom stages' files, by stage name

    @classmethod
    def from_job(cls, job: Job) -> JobSpec:
        (chain,) = replace(job, process_sizes=[len(job.stages)]).get_chain_specs()
        stage_code = {
            spec.name: _read_source(file) for spec in job.stages if (file := get_stage_file(spec))
        }
        return cls(chain, job.config.hang_timeout_s, stage_code)

    def get_chain_specs(self) -> list[ChainSpec]:
        return [self.chain]


def get_stage_file(spec: StageSpec) -> str | None:
    """Return the path of the file that `spec` refers to, or None if it refers to a module."""
    location = spec.reference.rpartition(":")[0]
    return location if location.endswith(".py") else None


@functools.cache
def _read_source(file: str) -> bytes:
    return Path(file).read_bytes()
