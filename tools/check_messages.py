"""Fails if one of the given sources of the library names a flag, or a code that its manual lacks."""

import re
import sys
from pathlib import Path

# They turn fields into flags, and flags into fields.
TRANSLATORS = {"engine/spec/messages.cc", "engine/spec/flag_list.cc", "engine/spec/job_flags.cc"}
OF_OTHER_PROGRAMS = {"--mpi", "--long"}


def faults_of(source: str, manual: str) -> list[str]:
    text = " ".join(re.findall(r'"((?:[^"\\\n]|\\.)*)"', source))
    flags = set(re.findall(r"(?<![\w(-])--[a-z][a-z-]*|(?<= \()--[a-z][a-z-]*", text)) - OF_OTHER_PROGRAMS
    codes = re.findall(r'(?:Note|Warn|warnings\.push_back)\(\s*\{\s*"(\w+)"', source)
    return [f"name the field of {flag}, as engine/spec/messages.h says" for flag in flags] + [
        f"docs/library.md lacks the code {code}" for code in codes if f"`{code}`" not in manual
    ]


def main() -> None:
    manual = Path("docs/library.md").read_text()
    faults = [
        f"{path}: {fault}"
        for path in sys.argv[1:]
        if path.startswith(("engine/", "kernels/")) and path not in TRANSLATORS
        for fault in faults_of(Path(path).read_text(), manual)
    ]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
