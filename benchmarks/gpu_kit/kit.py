"""What the stages share: the kit's files, processes with a time limit, and the report."""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

SOURCE = Path(__file__).resolve().parents[2]
BIN = SOURCE.parent / "bin"

Command = Sequence[str | Path]


@dataclass
class Outcome:
    output: str
    problem: str = ""  # Empty if it succeeded.


def _environment() -> dict[str, str]:
    cuda = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    # PyTorch's copies of CUDA's libraries come first, so that it and Tessera use the same.
    wheels = [folder for path in sys.path for folder in sorted(Path(path).glob("nvidia/*/lib"))]
    libraries = [SOURCE.parent / "lib", *wheels, os.environ.get("LD_LIBRARY_PATH"), cuda / "lib64"]
    return (
        {"TESSERA_REQUIRE_GPUS": "1"}
        | os.environ
        | {
            "LD_LIBRARY_PATH": ":".join(str(folder) for folder in libraries if folder),
            "PATH": f"{os.environ['PATH']}:{cuda / 'bin'}",
            "TESSERA_SOURCE_DIR": str(SOURCE),
        }
    )


class Kit:
    def __init__(self, arguments: argparse.Namespace, scratch: Path, report: TextIO) -> None:
        self.arguments = arguments
        self.out: Path = arguments.out
        self.scratch = scratch
        self.failures: list[str] = []
        self._report = report
        self._deadline: float = time.monotonic() + arguments.seconds
        self._environment = _environment()

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def run(self, command: Command, seconds: float) -> Outcome:
        seconds = min(seconds, self.seconds_left())
        if seconds <= 0:
            return Outcome("", "there was no time left")
        try:
            process = subprocess.Popen(
                command,
                env=self._environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            return Outcome("", str(error))
        try:
            output = process.communicate(timeout=seconds)[0]
            return Outcome(output, f"exit code {process.returncode}" if process.returncode else "")
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return Outcome(process.communicate()[0], f"stopped after {seconds:.0f} s")
        finally:
            if process.poll() is None:  # Its session does not get the terminal's signals.
                os.killpg(process.pid, signal.SIGKILL)

    def job(self, command: str, name: str, data: str, rows: int, *flags: str) -> Command:
        """The command for one of benchmarks/jobs/ on the GPU, over a file that is generated here."""
        path = self.scratch / f"{data}-{rows}.txt"
        if not path.exists():
            generate: Command = [BIN / "tessera", "generate", data, "--rows", str(rows), "--out", path]
            self.check(f"generating {data}", self.run(generate, 60))
        common = [
            "--device=cuda",
            "--host-memory=4GiB",
            "--checkpoint-steps=0",
            "--json",
            "--verbosity=error",
        ]
        job = SOURCE / f"benchmarks/jobs/{name}.txtpb"
        return [
            BIN / "tessera",
            command,
            job,
            "--train-files",
            path,
            "--spill-dir",
            self.scratch,
            *common,
            *flags,
        ]

    def check(self, name: str, outcome: Outcome) -> bool:
        """Whether it succeeded. If not, the report shows the end of its output, and failures.log all of it."""
        if outcome.problem:
            self.failures.append(name)
            end = "".join(f"\n    {line[:200]}" for line in outcome.output.splitlines()[-12:])
            self.say(f"FAILED: {name}: {outcome.problem}\n{end}\n")
            with (self.out / "failures.log").open("a") as log:
                log.write(f"==== {name}: {outcome.problem}\n{outcome.output[:200_000]}\n")
        return not outcome.problem

    def say(self, text: str) -> None:
        for file in (sys.stdout, self._report):
            print(text, file=file, flush=True)

    def say_row(self, *cells: object) -> None:
        self.say("| " + " | ".join(map(str, cells)) + " |")

    def say_header(self, *titles: str) -> None:
        self.say_row(*titles)
        self.say("|---" * len(titles) + "|")
